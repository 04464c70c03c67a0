gradsmith_test(language_tests
  SOURCES model_test.cpp parse_test.cpp reducer_test.cpp
  LIBRARIES gradsmith_harness)

gradsmith_test(harness_tests
  SOURCES check_test.cpp demo_test.cpp isolation_test.cpp property_test.cpp
  LIBRARIES gradsmith_subjects rapidcheck)

gradsmith_test(command_tests
  SOURCES command_test.cpp
  LIBRARIES nlohmann_json::nlohmann_json)
target_compile_definitions(command_tests PRIVATE GRADSMITH_COMMAND="$<TARGET_FILE:gradsmith>")
add_dependencies(command_tests gradsmith)

# `replay` exits 0 only if the program was judged and passed.
file(GLOB programs CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/corpus/*.grad")
foreach(program IN LISTS programs)
  cmake_path(GET program STEM name)
  add_test(NAME corpus.${name} COMMAND gradsmith replay "${program}")
endforeach()
