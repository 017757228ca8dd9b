add_library(sdrv_rendezvous STATIC
  admission.cc assembly.cc gpu_matching.cc init_watch.cc inquest.cc job_log.cc latecomers.cc
  placement.cc pulse.cc rendezvous.cc restart.cc roll_call.cc roster.cc status.cc terms.cc
  world.cc)
target_link_libraries(sdrv_rendezvous PUBLIC sdrv_common)
