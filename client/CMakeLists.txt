file(GLOB frameworks CONFIGURE_DEPENDS frameworks/*.cc)
add_library(sdrv_client STATIC
  briefing.cc command.cc connector.cc devices.cc dry_run.cc link.cc member.cc network.cc options.cc
  plan.cc search.cc session.cc spawn.cc token_source.cc ${frameworks}
  trainers/error_file.cc trainers/guard.cc trainers/line_prefixer.cc trainers/output.cc
  trainers/supervisor.cc trainers/watcher.cc)
target_link_libraries(sdrv_client PUBLIC sdrv_common PRIVATE nlohmann_json::nlohmann_json)

add_executable(sdrv-client main.cc)
target_link_libraries(sdrv-client PRIVATE sdrv_client)
install(TARGETS sdrv-client)

add_subdirectory(ctl)
