sdrv_layer(base LIBRARIES sodium)
sdrv_layer(os COLD USES base LIBRARIES ${spdlog_library})
sdrv_layer(launchers COLD USES os)
sdrv_layer(state COLD USES os proto)
sdrv_layer(wire USES state)
sdrv_layer(cli COLD USES state LIBRARIES CLI11::CLI11 ALONE command_line.cc)

configure_file(base/version.h.in ${PROJECT_BINARY_DIR}/version/common/base/version.h)
target_include_directories(sdrv_base PUBLIC ${PROJECT_BINARY_DIR}/version)
