// Internal: makes instances of a user's layer, and of its reference, in a given state.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "gradsmith/harness/trace/trace.h"
#include "gradsmith/oracles/black_box/user_layer.h"

namespace gradsmith::oracles {

enum class Side : uint8_t { Subject, Reference };

// Members are in the order of the BlackBox's, and undefined where an instance has none.
struct State {
  Tensors parameters;
  Tensors buffers;
  std::optional<bool> training;  // unset: as the factory made it
};

class Instance {
 public:
  virtual ~Instance() = default;
  virtual Tensors forward(const Tensors& inputs, uint64_t seed) = 0;
  virtual const Tensors& parameters() const = 0;
  virtual Tensors buffers() const = 0;
  virtual void train(bool flag) = 0;
  virtual const Module* module() const { return nullptr; }
};

class Workshop {
 public:
  // The box may still be filled in while this is in use.
  Workshop(UserLayer layer, std::shared_ptr<const harness::BlackBox> box);

  const UserLayer& layer() const { return layer_; }
  const harness::BlackBox& box() const { return *box_; }
  Side oracle_side() const { return layer_.make_reference ? Side::Reference : Side::Subject; }

  // Always under the same seed, so that what it draws into plain attributes is the same too.
  std::unique_ptr<Module> construct(Side side) const;
  std::unique_ptr<Instance> make(Side side, const State& state) const;
  // The layer's own initial state. Each parameter is varied by its noise, and keeps its signs and
  // zeros unless it is all zeros.
  State initial_state(const Tensors& noise) const;
  // Rows of an input's example, from row `first` on, going round.
  at::Tensor example(size_t input, int64_t batch, int64_t first) const;

  void seed(uint64_t seed) const;
  // Called in a catch block. Throws Interrupted if that is what it was.
  harness::Raised current_refusal() const;

 private:
  UserLayer layer_;
  std::shared_ptr<const harness::BlackBox> box_;
  mutable std::optional<State> pristine_;
};

}  // namespace gradsmith::oracles
