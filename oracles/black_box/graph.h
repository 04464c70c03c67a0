// Internal: what lies behind a tensor in LibTorch's graph.
#pragma once

#include <set>

#include "gradsmith/oracles/tensors.h"

namespace gradsmith::oracles {

struct Reach {
  std::set<const void*> nodes;
  Tensors leaves;
  bool is_cut_short = false;

  bool has(const at::Tensor& leaf) const;
};

// A fused node is a custom one with several outputs. It leads from each of them to all its inputs,
// whatever they have to do with each other.
enum class Fused : uint8_t { PassThrough, StopBefore };

Reach reach(const at::Tensor& root, Fused fused = Fused::PassThrough);

}  // namespace gradsmith::oracles
