cmake_minimum_required(VERSION 3.22)
project(sdrv VERSION 0.2.0 LANGUAGES CXX
        DESCRIPTION "Rendezvous daemon and launcher for multi-node training jobs")

option(BUILD_TESTING "Build the tests and the benchmarks" ON)
option(SDRV_PORTABLE "Link in all libraries but glibc, as deploy/package does" OFF)
option(SDRV_WERROR "Treat warnings as errors" OFF)
set(SDRV_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# sdrv spends its time in the kernel, so a higher level would cost a user more in the build than it
# saves later. Layers.cmake raises it for the store's path.
string(REPLACE -O3 -Og CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
option(CMAKE_UNITY_BUILD "Compile the sources of a folder together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0 CACHE STRING "The most sources in one batch; 0 is no limit")
# The client looks for sdrv-server beside itself, in a build tree too.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(GNUInstallDirs)
include(deploy/cmake/Dependencies.cmake)

if(BUILD_TESTING OR SDRV_WERROR)
  # Designated initializers leave out defaults on purpose.
  add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                      $<$<BOOL:${SDRV_WERROR}>:-Werror>)
else()
  # The build with the tests has checked all format strings.
  add_compile_definitions(FMT_CONSTEVAL=)
endif()
add_compile_options(-ffunction-sections -fdata-sections)
# Below 512 MB, GCC would spend a seventh of its time on collecting its own garbage.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=524288>)
add_link_options(LINKER:--gc-sections,--as-needed)
if(SDRV_SANITIZE)
  add_compile_options(-fsanitize=${SDRV_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SDRV_SANITIZE})
endif()
include(deploy/cmake/Layers.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(server)
add_subdirectory(client)
include(deploy/cmake/Manual.cmake)
include(deploy/cmake/Packaging.cmake)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
  if(NOT SDRV_SANITIZE)
    add_subdirectory(bench)
  endif()
endif()
