gradsmith_library(bench driver.cpp)
target_link_libraries(gradsmith_bench PUBLIC nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11)

add_executable(bench_harness harness_bench.cpp)
target_link_libraries(bench_harness PRIVATE gradsmith_bench gradsmith_subjects)

add_executable(bench_gpu gpu_bench.cpp)
target_link_libraries(bench_gpu PRIVATE gradsmith_bench gradsmith_impl LibTorch::cpu ${CMAKE_DL_LIBS})
