# The sources are in layers: a folder each, whose includes run one way.

function(sdrv_use_precompiled_headers target)
  target_link_libraries(${target} PRIVATE sdrv_proto)
  target_precompile_headers(${target} REUSE_FROM sdrv_precompiled)
endfunction()

# sdrv_layer(FOLDER [HOT] [USES layer...] [LIBRARIES library...])
#
# Makes the library sdrv_FOLDER. Its include path shows only this folder and the layers that it
# uses, so any other include fails to compile. Its sources are compiled as one batch, and so the
# names of their helpers must be unique within the folder. Each request to the store passes a HOT
# layer, which is worth the time that -O2 takes.
function(sdrv_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "HOT" "" "USES;LIBRARIES")
  set(target sdrv_${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_library(${target} STATIC ${sources})

  set(view ${PROJECT_BINARY_DIR}/layers/${folder})
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME parent)
  file(MAKE_DIRECTORY ${view}/${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${view}/${parent}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${view})

  list(TRANSFORM layer_USES PREPEND sdrv_)
  target_link_libraries(${target} PUBLIC ${layer_USES} PRIVATE ${layer_LIBRARIES})
  sdrv_use_precompiled_headers(${target})
  if(layer_HOT)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
  endif()
endfunction()

# Makes the program from main.cc and the top layer. In a batch of its own, main.cc would take seconds.
function(sdrv_program name layer)
  target_sources(sdrv_${layer} PRIVATE main.cc)
  add_executable(${name} $<TARGET_OBJECTS:sdrv_${layer}>)
  target_link_libraries(${name} PRIVATE sdrv_${layer})
  install(TARGETS ${name})
endfunction()
