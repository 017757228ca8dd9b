find_package(benchmark REQUIRED)

# bench/store/compare.py runs these two.
add_executable(store_load store/load.cc store/workloads.cc)
target_link_libraries(store_load PRIVATE sdrv_common)
add_executable(store_floor store/floor.cc)
target_link_libraries(store_floor PRIVATE sdrv_common)

foreach(subject codec key_space)
  add_executable(${subject}_bench store/${subject}_bench.cc)
  target_link_libraries(${subject}_bench PRIVATE sdrv_store benchmark::benchmark_main)
endforeach()
