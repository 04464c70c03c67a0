gradsmith_library(cli
  arguments.cpp
  command.cpp
  pages/figures.cpp
  pages/html.cpp
  pages/junit.cpp
  pages/markup.cpp
  progress.cpp
  runs.cpp)
# A wheel should need no library but torch's.
if(SKBUILD)
  find_library(pugixml_ARCHIVE libpugixml.a HINTS "${pugixml_DIR}/../.." NO_DEFAULT_PATH)
endif()
if(pugixml_ARCHIVE)
  target_link_libraries(gradsmith_cli PRIVATE "${pugixml_ARCHIVE}")
  gradsmith_use_headers(gradsmith_cli pugixml::pugixml)
else()
  target_link_libraries(gradsmith_cli PRIVATE pugixml::pugixml)
endif()
target_link_libraries(gradsmith_cli PUBLIC gradsmith_harness)
gradsmith_use_headers(gradsmith_cli CLI11::CLI11 fmt::fmt-header-only nlohmann_json::nlohmann_json)
target_compile_definitions(gradsmith_cli PRIVATE GRADSMITH_VERSION="${PROJECT_VERSION}")
if(TARGET indicators::indicators)
  gradsmith_use_headers(gradsmith_cli indicators::indicators)
  target_compile_definitions(gradsmith_cli PRIVATE GRADSMITH_PROGRESS_BAR)
endif()

if(PROJECT_IS_TOP_LEVEL)
  add_executable(gradsmith main.cpp)
  target_link_libraries(gradsmith PRIVATE gradsmith_cli gradsmith_subjects)
endif()
