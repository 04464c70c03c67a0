gradsmith_test(library_tests
  SOURCES autograd_test.cpp kernels_test.cpp linear_test.cpp
  LIBRARIES gradsmith_impl)
