add_library(sdrv_ctl STATIC
  ask.cc doctor.cc history.cc json.cc live.cc metrics.cc options.cc records.cc servers.cc
  status_view.cc store.cc terminal.cc)
target_link_libraries(sdrv_ctl PUBLIC sdrv_client PRIVATE nlohmann_json::nlohmann_json)

add_executable(sdrv-ctl main.cc)
target_link_libraries(sdrv-ctl PRIVATE sdrv_ctl)
install(TARGETS sdrv-ctl)
