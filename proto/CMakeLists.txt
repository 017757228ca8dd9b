set(generated_dir ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_dir})

add_library(sdrv_proto STATIC)
foreach(name handshake member stacks status control records)
  set(stem ${generated_dir}/proto/${name}.pb)
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc --cpp_out=${generated_dir} -I${PROJECT_SOURCE_DIR} proto/${name}.proto
    DEPENDS ${name}.proto)
  target_sources(sdrv_proto PRIVATE ${stem}.cc)
  list(APPEND headers ${stem}.h)
endforeach()
add_custom_target(sdrv_generated DEPENDS ${headers})

# Parsing the libraries' headers would be half of the build, so this target does that once for all.
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(sdrv_precompiled OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
add_dependencies(sdrv_precompiled sdrv_generated)
target_precompile_headers(sdrv_precompiled PRIVATE ../deploy/cmake/precompiled.h)
# GCC crashes above the level at which the header was precompiled.
target_compile_options(sdrv_precompiled PRIVATE $<$<CONFIG:Release>:-O2>)
target_include_directories(sdrv_precompiled SYSTEM PUBLIC ${generated_dir})
target_link_libraries(sdrv_precompiled
                      PUBLIC protobuf::libprotobuf-lite ${fmt_library} Threads::Threads)

target_compile_options(sdrv_proto PRIVATE -w)
target_precompile_headers(sdrv_proto REUSE_FROM sdrv_precompiled)
target_link_libraries(sdrv_proto PUBLIC sdrv_precompiled)
