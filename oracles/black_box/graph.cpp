#include "gradsmith/oracles/black_box/graph.h"

#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <algorithm>
#include <cctype>

namespace gradsmith::oracles {

bool Reach::has(const at::Tensor& leaf) const {
  return std::ranges::any_of(leaves, [&](const at::Tensor& each) { return each.is_same(leaf); });
}

Reach reach(const at::Tensor& root, Fused fused) {
  namespace autograd = torch::autograd;
  Reach found;
  if (!root.requires_grad()) return found;
  const autograd::Edge first = autograd::impl::gradient_edge(root);
  for (std::vector<autograd::Node*> pending{first.function.get()}; !pending.empty();) {
    autograd::Node* const node = pending.back();
    pending.pop_back();
    if (node == nullptr || found.nodes.contains(node)) continue;
    if (const auto* accumulator = dynamic_cast<autograd::AccumulateGrad*>(node)) {
      found.leaves.push_back(accumulator->variable);
      continue;
    }
    // LibTorch's own nodes are named like SplitBackward0.
    if (fused == Fused::StopBefore && node->num_inputs() > 1 &&
        std::isdigit(node->name().back()) == 0) {
      found.is_cut_short = true;
      continue;
    }
    found.nodes.insert(node);
    for (const autograd::Edge& edge : node->next_edges()) pending.push_back(edge.function.get());
  }
  return found;
}

}  // namespace gradsmith::oracles
