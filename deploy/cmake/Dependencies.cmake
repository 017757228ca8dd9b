# Finds the libraries, and gives one target to each that ships no CMake package.

find_package(Threads REQUIRED)
find_package(spdlog REQUIRED)
find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

if(SDRV_PORTABLE)
  # Not glibc itself: linked statically, it crashes in name service modules such as sssd's.
  add_link_options(-static-libstdc++ -static-libgcc)
  set(Protobuf_USE_STATIC_LIBS ON)
  set(fmt_library fmt::fmt-header-only)
  set(spdlog_library spdlog::spdlog_header_only)
else()
  set(fmt_library fmt::fmt)
  set(spdlog_library spdlog::spdlog)
endif()

# From version 22 on, Protocol Buffers needs Abseil, which only its own package declares.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()

find_path(ASIO_INCLUDE_DIR asio.hpp REQUIRED)
add_library(asio INTERFACE)
target_include_directories(asio SYSTEM INTERFACE ${ASIO_INCLUDE_DIR})
target_compile_definitions(asio INTERFACE ASIO_NO_DEPRECATED)
target_link_libraries(asio INTERFACE Threads::Threads)

find_path(SODIUM_INCLUDE_DIR sodium.h REQUIRED)
find_library(SODIUM_LIBRARY sodium REQUIRED)
add_library(sodium INTERFACE)
target_include_directories(sodium SYSTEM INTERFACE ${SODIUM_INCLUDE_DIR})
target_link_libraries(sodium INTERFACE ${SODIUM_LIBRARY})

if(SDRV_PORTABLE)
  set(static_yaml libyaml.a)
endif()
find_path(YAML_INCLUDE_DIR yaml.h REQUIRED)
find_library(YAML_LIBRARY NAMES ${static_yaml} yaml REQUIRED)
add_library(libyaml INTERFACE)
target_include_directories(libyaml SYSTEM INTERFACE ${YAML_INCLUDE_DIR})
target_link_libraries(libyaml INTERFACE ${YAML_LIBRARY})
