include(GoogleTest)

# A GoogleTest program whose every case is a CTest test.
function(gradsmith_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE gradsmith_options GTest::gtest_main ${test_LIBRARIES})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endfunction()

add_subdirectory(library)
if(GRADSMITH_HARNESS)
  add_subdirectory(casts)
  add_subdirectory(cuda)
  add_subdirectory(harness)
endif()
