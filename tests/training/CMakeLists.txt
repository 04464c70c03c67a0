set(example "${PROJECT_SOURCE_DIR}/examples/training")
gradsmith_test(training_tests SOURCES training_test.cpp LIBRARIES gradsmith_impl LibTorch::cpu)
target_include_directories(training_tests PRIVATE "${example}")

if(NOT GRADSMITH_SANITIZE)
  add_test(NAME example.training
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/build_example" "${PROJECT_BINARY_DIR}" "${example}" "${CMAKE_CXX_COMPILER}")
endif()
