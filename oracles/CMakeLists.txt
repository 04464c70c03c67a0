gradsmith_library(oracles
  black_box/allocations.cpp
  black_box/graph.cpp
  black_box/self_oracle.cpp
  black_box/session.cpp
  black_box/workshop.cpp
  errors.cpp
  formulas.cpp
  gradient_bounds.cpp
  nodes.cpp
  reference_layers.cpp
  reference_linear.cpp
  reference_session.cpp
  rounding.cpp
  scaling.cpp
  tensors.cpp
  torch_session.cpp)
target_link_libraries(gradsmith_oracles PUBLIC gradsmith_harness LibTorch::cpu)
