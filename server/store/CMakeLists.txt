add_library(sdrv_store STATIC codec.cc key_space.cc output.cc rounds.cc session.cc value.cc)
target_link_libraries(sdrv_store PUBLIC sdrv_common)
