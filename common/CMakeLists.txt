file(GLOB launchers CONFIGURE_DEPENDS launchers/*.cc)
add_library(sdrv_common STATIC
  address.cc clock.cc command_line.cc crypto.cc discovery.cc endpoint.cc environment.cc errand.cc
  error.cc failure.cc file.cc frame.cc handshake.cc host_list.cc log.cc manual.cc process.cc
  socket.cc state_directory.cc text.cc token.cc ${launchers})
target_compile_definitions(sdrv_common PRIVATE SDRV_RELEASE="${PROJECT_VERSION}")
target_link_libraries(sdrv_common
  PUBLIC sdrv_proto ${fmt_library}
  PRIVATE sodium ${spdlog_library} CLI11::CLI11 Threads::Threads)
