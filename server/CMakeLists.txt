add_subdirectory(store)
add_subdirectory(net)
add_subdirectory(rendezvous)

add_executable(sdrv-server
  allow_list.cc attempt_stores.cc control_service.cc detach.cc lifetime.cc main.cc options.cc
  recorder.cc server.cc)
target_link_libraries(sdrv-server PRIVATE sdrv_net sdrv_rendezvous)
install(TARGETS sdrv-server)
