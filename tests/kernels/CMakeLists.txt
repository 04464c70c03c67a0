gradsmith_test(kernel_tests
  SOURCES gemm_properties.cpp row_properties.cpp stream_properties.cpp tuned_test.cpp
  LIBRARIES gradsmith_kernels rapidcheck)
