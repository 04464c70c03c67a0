#include "gradsmith/impl/fp8/recipe.h"

#include <algorithm>

#include "gradsmith/impl/error.h"
#include "gradsmith/impl/modes.h"
#include "gradsmith/impl/raw.h"

namespace gradsmith::impl {
namespace {

thread_local Fp8Scope* outermost_scope = nullptr;

}  // namespace

Fp8State::Fp8State(Recipe recipe, kernels::Device& device) : recipe_(recipe) {
  if (recipe != Recipe::Delayed) return;
  for (Meter& each : meters_) {
    each = {Tensor::full({}, 1, device), Tensor::full({kHistoryLength}, 0, device)};
  }
}

Tensor Fp8State::fix_scale(Role role) const {
  return recipe_ == Recipe::Delayed ? raw::copy(scale(role), DType::F32) : Tensor();
}

Fp8Tensor Fp8State::cast(Role role, const Tensor& x, const Tensor& fixed_scale) {
  const Tensor values = raw::dense_f32(x);
  const Fp8Format format = format_for(role);
  if (recipe_ != Recipe::Delayed) return quantize(values, current_scale(values, format), format);
  require(fixed_scale.defined(), ErrorCode::InvalidArgument, "delayed scaling needs a fixed scale");
  return quantize(values, fixed_scale, format, amax_history(role));
}

void Fp8State::roll() {
  if (recipe_ != Recipe::Delayed) return;
  for (const Role role : kRoles) {
    scale(role).device().roll_history(amax_history(role).data<float>(), kHistoryLength,
                                      format_for(role), scale(role).data<float>());
  }
}

Fp8Scope::Fp8Scope() {
  if (outermost_scope == nullptr) outermost_scope = this;
}

Fp8Scope::~Fp8Scope() {
  if (outermost_scope != this) return;
  outermost_scope = nullptr;
  if (!grad_enabled()) return;
  for (const auto& state : called_) state->roll();
}

bool Fp8Scope::is_open() { return outermost_scope != nullptr; }

void Fp8Scope::enlist(const std::shared_ptr<Fp8State>& state) {
  require(is_open(), ErrorCode::InvalidArgument, "no FP8 scope is open");
  auto& called = outermost_scope->called_;
  if (std::ranges::find(called, state) == called.end()) called.push_back(state);
}

}  // namespace gradsmith::impl
