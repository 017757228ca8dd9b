sdrv_layer(host COLD USES os proto LIBRARIES ${CMAKE_DL_LIBS})
sdrv_layer(frameworks COLD USES host wire LIBRARIES nlohmann_json::nlohmann_json libyaml)
sdrv_layer(plan COLD USES frameworks cli launchers wire)
sdrv_layer(member COLD USES wire)
sdrv_layer(connect COLD USES member plan)
sdrv_layer(preload COLD USES plan)
include(../deploy/cmake/Sitecustomize.cmake)
sdrv_layer(trainers COLD USES member preload)
sdrv_layer(stalls COLD USES member frameworks)
sdrv_layer(loop COLD USES connect trainers stalls)
sdrv_program(sdrv-client loop)

sdrv_layer(ctl COLD USES host cli launchers wire
           LIBRARIES nlohmann_json::nlohmann_json ALONE json.cc)
# Tests link that layer, so it cannot hold a main().
add_executable(sdrv-ctl ctl_main.cc)
target_link_libraries(sdrv-ctl PRIVATE sdrv_ctl)
sdrv_use_precompiled_headers(sdrv-ctl)
install(TARGETS sdrv-ctl)
