// The probe's part on the graph: what each output leads to, and which outputs are independent.
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "gradsmith/harness/program/text.h"
#include "gradsmith/oracles/black_box/graph.h"
#include "gradsmith/oracles/black_box/session.h"
#include "gradsmith/user/probe.h"

namespace gradsmith::user {
namespace {

using harness::InputError;

void add_once(std::vector<size_t>& list, size_t value) {
  if (std::ranges::count(list, value) == 0) list.push_back(value);
}

}  // namespace

// By source: the elements that a backward from one output gives a gradient to.
struct Probe::Influence {
  Tensors elements;

  bool reaches(size_t source) const {
    return elements[source].defined() && elements[source].any().item<bool>();
  }
  bool is_empty() const {
    return std::ranges::none_of(
        elements, [](const at::Tensor& x) { return x.defined() && x.any().item<bool>(); });
  }
  bool overlaps(const Influence& other, size_t source) const {
    return reaches(source) && other.reaches(source) &&
           elements[source].logical_and(other.elements[source]).any().item<bool>();
  }
};

void Probe::link(const Trial& trial) {
  if (trial.outputs.size() != box_->outputs.size()) return;
  const size_t inputs = box_->inputs.size();
  std::vector<bool> is_linked(trial.sources.size());
  for (size_t i = 0; i < trial.outputs.size(); ++i) {
    box_->outputs[i].is_alias |= oracles::is_alias(trial.outputs, i, trial.inputs, *trial.instance);
    const oracles::Reach behind = oracles::reach(trial.outputs[i]);
    for (const at::Tensor& leaf : behind.leaves) {
      const auto source =
          std::ranges::find_if(trial.sources, [&](const at::Tensor& x) { return x.is_same(leaf); });
      if (source == trial.sources.end()) continue;
      const size_t position = source - trial.sources.begin();
      is_linked[position] = true;
      auto& output = signature_.outputs[i];
      position < inputs ? add_once(output.inputs, position)
                        : add_once(output.parameters, position - inputs);
    }
  }
  // A reentrant checkpoint reaches its weights from inside its backward.
  const Tensors found = gradients(trial).value_or(Tensors());
  for (size_t source = 0; source < found.size(); ++source) {
    if (found[source].defined() && !is_linked[source]) add_once(box_->captured, source);
  }
}

// Before any backward, which would add to such a tensor's gradient.
void Probe::refuse_outside_tensors() {
  const Tensors inputs = values(box_->batch);
  for (const Side side : {Side::Subject, workshop_.oracle_side()}) {
    const std::optional<Trial> trial = attempt(side, inputs);
    if (!trial) refuse(side, "forward");
    const auto strangers = [&](const Tensors& outputs) {
      oracles::Reach found;
      for (const at::Tensor& y : outputs) {
        for (const at::Tensor& leaf : oracles::reach(y).leaves) {
          if (!oracles::Reach{.leaves = trial->sources}.has(leaf)) found.leaves.push_back(leaf);
        }
      }
      return found;
    };
    const oracles::Reach first = strangers(trial->outputs);
    if (first.leaves.empty()) continue;
    // One that a call makes for itself does no harm.
    Tensors again;
    try {
      again = trial->instance->forward(values(box_->batch), 0);
    } catch (const std::exception&) {
      workshop_.current_refusal();
    }
    for (const at::Tensor& leaf : strangers(again).leaves) {
      if (!first.has(leaf)) continue;
      throw InputError(c10::str("the layer uses a trainable tensor ", leaf.sizes(),
                                " from outside; make it an input, or a parameter of a module that "
                                "the factory returns"));
    }
  }
}

void Probe::find_links() {
  const Side side = workshop_.oracle_side();
  const Tensors inputs = values(box_->batch);
  const std::optional<Trial> first = attempt(side, inputs);
  const std::optional<Trial> second = attempt(side, inputs);
  if (!first || !second) refuse(side, "forward");
  if (!gradients(*second)) refuse(side, "backward");

  std::ranges::fill(signature_.outputs, harness::LayerSignature::Output());
  link(*first);
  for (const bool training : {false, true}) {
    state_.training = training;
    if (const auto trial = attempt(side, inputs)) link(*trial);
  }
  state_.training.reset();
  // A fast path for dense inputs may be what cuts the graph.
  const auto has_links = [](const auto& output) {
    return !output.inputs.empty() || !output.parameters.empty();
  };
  if (std::ranges::all_of(signature_.outputs,
                          [](const auto& output) { return output.inputs.empty(); })) {
    Tensors transposed;
    for (const at::Tensor& x : inputs)
      transposed.push_back(x.dim() < 2 ? x : x.mT().contiguous().mT());
    if (const auto trial = attempt(side, transposed)) link(*trial);
    for (const auto& output : signature_.outputs) {
      for (const size_t input : output.inputs) add_once(box_->captured, input);
    }
  }
  if (std::ranges::none_of(signature_.outputs, has_links)) {
    throw InputError(c10::str(
        "no output of the ", side == Side::Subject ? "layer" : "reference",
        " has a gradient for an input or parameter, so there is nothing to differentiate"));
  }
  if (const auto own = box_->has_reference ? attempt(Side::Subject, inputs) : std::nullopt) {
    for (size_t i = 0; i < std::min(own->outputs.size(), box_->outputs.size()); ++i) {
      box_->outputs[i].is_alias |= oracles::is_alias(own->outputs, i, own->inputs, *own->instance);
    }
  }

  // Which parameters a call uses may depend on its data.
  const bool one_node = box_->traits.one_node && box_->outputs.size() > 1;
  for (auto& output : signature_.outputs) {
    if (!has_links(output)) continue;
    for (size_t i = 0; i < box_->parameters.size(); ++i) {
      const bool is_captured = std::ranges::count(box_->captured, box_->inputs.size() + i) > 0;
      if (one_node || box_->outputs.size() == 1 || is_captured) add_once(output.parameters, i);
    }
    for (size_t i = 0; one_node && i < box_->inputs.size(); ++i) add_once(output.inputs, i);
  }
}

Probe::Influence Probe::influence_of(size_t output) {
  constexpr int kDraws = 3;
  Influence influence{Tensors(box_->inputs.size() + box_->parameters.size())};
  for (int draw = 0; draw < kDraws; ++draw) {
    const auto trial = attempt(workshop_.oracle_side(), values(box_->batch, draw), draw);
    const Tensors found =
        trial ? gradients(*trial, static_cast<int>(output), draw).value_or(Tensors()) : Tensors();
    for (size_t source = 0; source < found.size(); ++source) {
      if (!found[source].defined()) continue;
      const at::Tensor nonzero = found[source].to_dense().ne(0);
      at::Tensor& elements = influence.elements[source];
      elements = elements.defined() ? elements.logical_or(nonzero) : nonzero;
    }
  }
  return influence;
}

// Whether it does so in a way that nobody would call coarse.
bool Probe::consumes(size_t output, size_t other) {
  const std::optional<Trial> trial = attempt(workshop_.oracle_side(), values(box_->batch));
  if (!trial || trial->outputs.size() != box_->outputs.size()) return true;
  const oracles::Reach own = oracles::reach(trial->outputs[output], oracles::Fused::StopBefore);
  const oracles::Reach its = oracles::reach(trial->outputs[other], oracles::Fused::StopBefore);
  const auto is_shared = [&](const void* node) {
    const auto is_input = [&](const at::Tensor& x) { return x.grad_fn().get() == node; };
    return its.nodes.contains(node) && std::ranges::none_of(trial->inputs, is_input);
  };
  if (!box_->has_reference && own.is_cut_short && its.is_cut_short) {
    return std::ranges::any_of(own.nodes, is_shared);
  }
  try {
    for (const size_t i : {output, other}) {
      torch::autograd::backward({trial->outputs[i]},
                                {oracles::dense_copy(trial->outputs[i].detach())});
    }
    return false;
  } catch (const std::exception&) {
    workshop_.current_refusal();
    return true;
  }
}

void Probe::find_ties() {
  const size_t count = box_->outputs.size();
  if (count == 1 || box_->traits.one_node) return;
  const std::optional<Trial> trial = attempt(workshop_.oracle_side(), values(box_->batch));
  if (!trial || trial->outputs.size() != count) return;
  std::vector<Influence> influences;
  for (size_t i = 0; i < count; ++i) influences.push_back(influence_of(i));
  const size_t sources = trial->sources.size();
  for (size_t i = 0; i < count; ++i) {
    if (!trial->outputs[i].requires_grad()) continue;
    harness::BlackBox::Output& output = box_->outputs[i];
    output.ties.clear();
    for (size_t other = 0; other < count; ++other) {
      if (other == i || !trial->outputs[other].requires_grad() || influences[i].is_empty() ||
          influences[other].is_empty() || consumes(i, other)) {
        output.ties.push_back({other});
        continue;
      }
      for (size_t source = 0; source < sources; ++source) {
        if (influences[i].overlaps(influences[other], source))
          output.ties.push_back({other, static_cast<int>(source)});
      }
    }
    // Plain ops are their own standard. Behind a fused node, a gradient of zeros means none.
    const oracles::Reach own = oracles::reach(trial->outputs[i], oracles::Fused::StopBefore);
    for (size_t source = 0; own.is_cut_short && !box_->has_reference && source < sources;
         ++source) {
      const auto reaches_it = [&](const Influence& each) { return each.reaches(source); };
      if (!own.has(trial->sources[source]) && !reaches_it(influences[i]) &&
          std::ranges::any_of(influences, reaches_it)) {
        output.unrelated.push_back(source);
      }
    }
  }
}

}  // namespace gradsmith::user
