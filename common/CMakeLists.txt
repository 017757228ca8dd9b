sdrv_layer(base LIBRARIES sodium)
sdrv_layer(os USES base LIBRARIES ${spdlog_library})
sdrv_layer(launchers USES os)
sdrv_layer(state USES os proto)
sdrv_layer(wire USES state)
sdrv_layer(cli USES state LIBRARIES CLI11::CLI11)

configure_file(base/version.h.in ${PROJECT_BINARY_DIR}/version/common/base/version.h)
target_include_directories(sdrv_base PUBLIC ${PROJECT_BINARY_DIR}/version)
