add_library(sdrv_net STATIC connection.cc event_loop.cc listener.cc store_service.cc switchboard.cc)
target_link_libraries(sdrv_net PUBLIC sdrv_store PRIVATE asio)
