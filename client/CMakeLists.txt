sdrv_layer(host USES os proto LIBRARIES ${CMAKE_DL_LIBS})
sdrv_layer(frameworks USES host wire LIBRARIES nlohmann_json::nlohmann_json libyaml)
sdrv_layer(plan USES frameworks cli launchers wire)
sdrv_layer(member USES wire)
sdrv_layer(connect USES member plan)
sdrv_layer(trainers USES member plan)
sdrv_layer(stalls USES member frameworks)
sdrv_layer(loop USES connect trainers stalls)
sdrv_program(sdrv-client main.cc loop)

sdrv_layer(ctl USES host cli launchers wire
           LIBRARIES nlohmann_json::nlohmann_json ALONE json.cc)
sdrv_program(sdrv-ctl ctl_main.cc ctl)
