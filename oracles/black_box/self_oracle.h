// Internal: the self oracle. History must not matter, so each call is answered by a fresh instance
// in the most ordinary setting: dense inputs, grad mode, everything trainable, one forward and one
// backward. Given a reference's factory, it answers where the eager reference has to refuse.
#pragma once

#include "gradsmith/harness/trace/session.h"
#include "gradsmith/oracles/black_box/workshop.h"

namespace gradsmith::oracles {

// One ordinary forward, on a graph of its own.
struct Trial {
  Trial(const Workshop& workshop, Side side, const State& state, const Tensors& values,
        uint64_t seed);

  // One backward, with zeros for the undefined cotangents. Never one for each output: an FP8
  // backward is not linear. Returns a gradient for each source.
  Tensors gradients(const Tensors& cotangents) const;

  std::unique_ptr<Instance> instance;
  Tensors sources;  // leaves: one for each input, then the parameters
  Tensors inputs;   // as the layer got them, which it may write
  Tensors outputs;
};

std::unique_ptr<Instance> replaying_instance(const Workshop& workshop, const State& state,
                                             const harness::LayerSignature& signature,
                                             harness::Witness* witness);

}  // namespace gradsmith::oracles
