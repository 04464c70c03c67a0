gradsmith_library(oracles
  errors.cpp
  gradient_bounds.cpp
  reference_linear.cpp
  rounding.cpp
  session.cpp)
target_link_libraries(gradsmith_oracles PUBLIC gradsmith_harness LibTorch::cpu)
