// How a layer chooses its scales, and the scope that turns FP8 on.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "gradsmith/impl/fp8/fp8_tensor.h"

namespace gradsmith::impl {

enum class Recipe : uint8_t { None, Current, Delayed };
enum class Role : uint8_t { Input, Weight, Gradient };

inline constexpr std::array kRoles{Role::Input, Role::Weight, Role::Gradient};

constexpr Fp8Format format_for(Role role) {
  return role == Role::Gradient ? Fp8Format::E5M2 : Fp8Format::E4M3;
}

using CastObserver = std::function<void(Role, const Fp8Tensor&)>;

// The scaling state of one GEMM. Only `Delayed` has any.
class Fp8State {
 public:
  static constexpr int64_t kHistoryLength = 16;

  Fp8State(Recipe recipe, kernels::Device& device);

  Recipe recipe() const { return recipe_; }
  // Undefined unless the recipe is `Delayed`. Slot 0 of the history is the open one.
  const Tensor& scale(Role role) const { return meter(role).scale; }
  const Tensor& amax_history(Role role) const { return meter(role).history; }

  // A copy of `scale` that later calls cannot move.
  Tensor fix_scale(Role role) const;
  // Uses the fixed scale and folds amax into the open slot, or else the tensor's own scale.
  Fp8Tensor cast(Role role, const Tensor& x, const Tensor& fixed_scale);
  void roll();

  // A call takes the observer that is set when it starts, and keeps it for its backward.
  void set_observer(CastObserver observer) { observer_ = std::move(observer); }
  const CastObserver& observer() const { return observer_; }

 private:
  struct Meter {
    Tensor scale;
    Tensor history;
  };

  const Meter& meter(Role role) const { return meters_[static_cast<size_t>(role)]; }

  Recipe recipe_;
  std::array<Meter, kRoles.size()> meters_;
  CastObserver observer_;
};

// Layers use FP8 only inside a scope. When the outermost one closes in grad mode, the history of
// each layer that was called in it rolls once.
class Fp8Scope {
 public:
  Fp8Scope();
  ~Fp8Scope();
  Fp8Scope(const Fp8Scope&) = delete;
  Fp8Scope& operator=(const Fp8Scope&) = delete;

  static bool is_open();
  static void enlist(const std::shared_ptr<Fp8State>& state);

 private:
  std::vector<std::shared_ptr<Fp8State>> called_;
};

}  // namespace gradsmith::impl
