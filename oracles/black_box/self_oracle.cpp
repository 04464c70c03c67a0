#include "gradsmith/oracles/black_box/self_oracle.h"

#include <ATen/ops/zeros_like.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>

#include "gradsmith/oracles/black_box/graph.h"
#include "gradsmith/oracles/nodes.h"

namespace gradsmith::oracles {
namespace {

namespace autograd = torch::autograd;

Tensors copies(const Tensors& tensors) {
  const c10::InferenceMode ordinary(false);
  const at::NoGradGuard no_grad;
  Tensors copied;
  copied.reserve(tensors.size());
  for (const at::Tensor& x : tensors) {
    if (!x.defined() || is_emptied(x)) {
      copied.push_back(x);
    } else {
      copied.push_back(x.layout() == at::kStrided ? dense_copy(x) : x.clone());
    }
  }
  return copied;
}

// All that a call depends on.
struct Snapshot {
  const Workshop& workshop;
  State state;
  Tensors values;
  uint64_t seed;

  Trial run() const { return {workshop, workshop.oracle_side(), state, values, seed}; }
};

// Saves nothing that can be freed or go stale.
struct ReplayBackward final : Node {
  ReplayBackward(Snapshot call, harness::Witness* watcher)
      : snapshot(std::move(call)), witness(watcher) {}

  Tensors apply(Tensors&& grads) override {
    Tensors result(num_outputs());
    if (std::ranges::none_of(grads, &at::Tensor::defined)) {
      if (witness != nullptr) witness->observe_lapse({harness::ErrorClass::UnusedInput});
      return result;
    }
    const Trial trial = unused ? std::move(*unused) : snapshot.run();
    unused.reset();
    const Tensors gradients = trial.gradients(grads);
    for (size_t output = 0; output < grads.size(); ++output) {
      if (!grads[output].defined()) continue;
      for (const size_t source : depends_on[output]) result[source] = gradients[source];
    }
    return result;
  }

  Snapshot snapshot;
  harness::Witness* witness;
  std::optional<Trial> unused;  // the forward that answered the call
  std::vector<std::vector<size_t>> depends_on;
};

class ReplayingInstance final : public Instance {
 public:
  ReplayingInstance(const Workshop& workshop, const State& state,
                    const harness::LayerSignature& signature, harness::Witness* witness)
      : workshop_(workshop),
        signature_(signature),
        witness_(witness),
        state_{copies(state.parameters), copies(state.buffers)} {
    for (const at::Tensor& parameter : state_.parameters) parameter.requires_grad_(true);
  }

  Tensors forward(const Tensors& inputs, uint64_t seed) override {
    Snapshot snapshot{workshop_,
                      {copies(state_.parameters), state_.buffers, state_.training},
                      copies(inputs),
                      seed};
    Trial trial = snapshot.run();
    state_.buffers = copies(trial.instance->buffers());
    Tensors outputs;
    for (const at::Tensor& output : trial.outputs) outputs.push_back(dense_copy(output.detach()));
    if (!at::GradMode::is_enabled() || outputs.size() != signature_.outputs.size()) return outputs;
    Tensors sources = inputs;
    sources.insert(sources.end(), state_.parameters.begin(), state_.parameters.end());
    snapshot.state.buffers = copies(snapshot.state.buffers);
    attach(new_node<ReplayBackward>(std::move(snapshot), witness_), std::move(trial), sources,
           outputs);
    return outputs;
  }

  const Tensors& parameters() const override { return state_.parameters; }
  Tensors buffers() const override { return state_.buffers; }
  void train(bool flag) override {
    if (!state_.buffers.empty()) {
      const auto fresh = workshop_.make(workshop_.oracle_side(), state_);
      fresh->train(flag);
      state_.buffers = copies(fresh->buffers());
    }
    state_.training = flag;
  }

 private:
  // The sources that this output of this very call leads to.
  std::vector<size_t> links(const Trial& trial, size_t output) const {
    std::vector<size_t> linked;
    if (!trial.outputs[output].requires_grad()) return linked;
    const Reach behind = reach(trial.outputs[output]);
    for (size_t source = 0; source < trial.sources.size(); ++source) {
      if (!behind.has(trial.sources[source]) &&
          std::ranges::count(workshop_.box().captured, source) == 0) {
        continue;
      }
      linked.push_back(source);
    }
    return linked;
  }

  template <class Pointer>
  void attach(const Pointer& node, Trial trial, const Tensors& sources,
              const Tensors& outputs) const {
    const harness::BlackBox& box = workshop_.box();
    autograd::edge_list edges(sources.size());
    std::vector<bool> has_history;
    for (size_t output = 0; output < outputs.size(); ++output) {
      std::vector<size_t> linked = links(trial, output);
      const auto is_unrelated = [&](size_t source) {
        return std::ranges::count(box.outputs[output].unrelated, source) > 0;
      };
      has_history.push_back(false);
      for (const size_t source : linked) {
        if (source < box.inputs.size() &&
            std::ranges::count(signature_.outputs[output].inputs, source) == 0) {
          throw harness::Raised(harness::ErrorClass::Unsupported,
                                "an output depends on an input that it did not in the first calls");
        }
        if (!sources[source].requires_grad()) continue;
        has_history.back() = true;
        edges[source] = autograd::impl::gradient_edge(sources[source]);
      }
      std::erase_if(linked, is_unrelated);
      node->depends_on.push_back(std::move(linked));
    }
    node->set_next_edges(std::move(edges));
    for (size_t output = 0; output < outputs.size(); ++output) {
      autograd::set_history(has_history[output] ? outputs[output] : at::Tensor(), NodePtr(node));
    }
    // What a backward draws must follow on from its own forward.
    if (!box.is_random) node->unused = std::move(trial);
  }

  const Workshop& workshop_;
  const harness::LayerSignature& signature_;
  harness::Witness* witness_;
  State state_;
};

}  // namespace

Trial::Trial(const Workshop& workshop, Side side, const State& state, const Tensors& values,
             uint64_t seed) {
  const c10::InferenceMode ordinary(false);
  const at::AutoGradMode recording(true);
  instance = workshop.make(side, state);
  for (size_t i = 0; i < values.size(); ++i) {
    sources.push_back(values[i].detach().requires_grad_(!workshop.box().inputs[i].constant));
    inputs.push_back(sources.back().clone());
  }
  sources.insert(sources.end(), instance->parameters().begin(), instance->parameters().end());
  outputs = instance->forward(inputs, seed);
}

Tensors Trial::gradients(const Tensors& cotangents) const {
  Tensors roots;
  Tensors dense;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].requires_grad()) continue;
    roots.push_back(outputs[i]);
    dense.push_back(cotangents[i].defined()
                        ? dense_copy(cotangents[i])
                        : at::zeros_like(outputs[i], at::MemoryFormat::Contiguous));
  }
  // Not `grad`, which reentrant checkpoints refuse.
  if (!roots.empty()) autograd::backward(roots, dense);
  Tensors found;
  for (const at::Tensor& source : sources) found.push_back(std::move(source.mutable_grad()));
  return found;
}

std::unique_ptr<Instance> replaying_instance(const Workshop& workshop, const State& state,
                                             const harness::LayerSignature& signature,
                                             harness::Witness* witness) {
  return std::make_unique<ReplayingInstance>(workshop, state, signature, witness);
}

}  // namespace gradsmith::oracles
