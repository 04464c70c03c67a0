gradsmith_test(library_tests
  SOURCES autograd_test.cpp checkpoint_test.cpp fuser_test.cpp kernels_test.cpp linear_test.cpp
          memory_test.cpp recipe_test.cpp
  LIBRARIES gradsmith_impl)
target_compile_definitions(library_tests PRIVATE GRADSMITH_MEMORY_PAGE="${PROJECT_SOURCE_DIR}/docs/memory.md")
