gradsmith_test(cast_tests SOURCES casts_test.cpp LIBRARIES gradsmith_kernels LibTorch::cpu)
