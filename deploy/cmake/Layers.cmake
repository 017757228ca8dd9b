# The sources are in layers: a folder each, whose includes run one way.

# Parsing the libraries' headers would be half of the build, so sdrv_proto does that once for all.
function(sdrv_use_precompiled_headers target)
  target_link_libraries(${target} PRIVATE sdrv_proto)
  target_precompile_headers(${target} REUSE_FROM sdrv_proto)
endfunction()

# sdrv_layer(FOLDER [HOT | COLD] [USES layer...] [LIBRARIES library...] [ALONE source...])
#
# Makes the library sdrv_FOLDER. Its include path shows only this folder and the layers that it
# uses, so any other include fails to compile. Sources are compiled in batches, and so the names of
# their helpers must be unique within the folder. Those that are slow to compile go ALONE, to keep
# an edit of their neighbours quick. Each request to the store passes a HOT layer, which is worth
# the time that -O2 takes. A COLD layer's code runs once for a launch or a command, so even -O1
# would cost a user more time than it saves.
function(sdrv_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "HOT;COLD" "" "USES;LIBRARIES;ALONE")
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
  if(layer_HOT)
    # GCC crashes above the level at which the header was precompiled.
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
  else()
    sdrv_use_precompiled_headers(${target})
  endif()
  if(layer_COLD)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-Og>)
  endif()
  list(TRANSFORM layer_ALONE PREPEND ${folder}/)
  set_source_files_properties(${layer_ALONE} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# Makes the program from main.cc and the top layer. In a batch of its own, main.cc would take seconds.
function(sdrv_program name layer)
  target_sources(sdrv_${layer} PRIVATE main.cc)
  add_executable(${name} $<TARGET_OBJECTS:sdrv_${layer}>)
  target_link_libraries(${name} PRIVATE sdrv_${layer})
  install(TARGETS ${name})
endfunction()
