# Without libFuzzer the targets are still compiled, so that they are linted and cannot rot.
function(gradsmith_fuzzer name)
  if(GRADSMITH_FUZZ)
    add_executable(${name}_fuzzer ${name}_fuzzer.cpp)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzzer OBJECT ${name}_fuzzer.cpp)
  endif()
  target_link_libraries(${name}_fuzzer PRIVATE ${ARGN})
endfunction()

gradsmith_fuzzer(programs gradsmith_subjects)
gradsmith_fuzzer(parser gradsmith_harness)
gradsmith_fuzzer(casts gradsmith_kernels LibTorch::cpu)
