#pragma once

#include <memory>

#include "gradsmith/impl/autograd/function.h"
#include "gradsmith/impl/fp8/recipe.h"

namespace gradsmith::impl {

// rows x weight^T + bias, with all three GEMMs in FP8. Inputs: rows, weight, bias or undefined.
// The virtual steps are there for variants to replace.
class Fp8Product : public Function {
 public:
  // What backward needs. An FP8 copy that no wanted gradient needs is left empty.
  struct Operands {
    Fp8Tensor input;
    Fp8Tensor weight;
    Tensor gradient_scale;
  };

  explicit Fp8Product(std::shared_ptr<Fp8State> state);

  Tensors forward(ForwardContext& context, const Tensors& inputs) override;
  Tensors backward(const BackwardContext& context, const Tensors& grads) const override;

 protected:
  // How many tensors `save` hands to the context; a variant's own come after them.
  static constexpr size_t kSavedCount = 5;

  virtual Fp8Tensor cast(Role role, const Tensor& x, const Tensor& fixed_scale) const;
  virtual void save(ForwardContext& context, const Operands& operands);
  virtual Operands load(const BackwardContext& context) const;

  Fp8State& state() const { return *state_; }

 private:
  std::shared_ptr<Fp8State> state_;
  CastObserver observer_;
};

}  // namespace gradsmith::impl
