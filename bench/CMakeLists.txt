add_executable(bench_harness harness_bench.cpp)
target_link_libraries(bench_harness PRIVATE
  gradsmith_subjects CLI11::CLI11 fmt::fmt-header-only nlohmann_json::nlohmann_json)
