gradsmith_library(cli command.cpp files.cpp progress.cpp)
target_link_libraries(gradsmith_cli
  PUBLIC gradsmith_harness
  PRIVATE CLI11::CLI11 indicators::indicators fmt::fmt-header-only nlohmann_json::nlohmann_json)
target_compile_definitions(gradsmith_cli PRIVATE GRADSMITH_VERSION="${PROJECT_VERSION}")

add_executable(gradsmith main.cpp)
target_link_libraries(gradsmith PRIVATE gradsmith_cli gradsmith_subjects)
