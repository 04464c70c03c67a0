#include "gradsmith/impl/fp8/fp8_product.h"

#include <utility>

namespace gradsmith::impl {

Fp8Product::Fp8Product(std::shared_ptr<Fp8State> state)
    : state_(std::move(state)), observer_(state_->observer()) {}

Tensors Fp8Product::forward(ForwardContext& context, const Tensors& inputs) {
  const Fp8Tensor input = cast(Role::Input, inputs[0], state_->fix_scale(Role::Input));
  const Fp8Tensor weight = cast(Role::Weight, inputs[1], state_->fix_scale(Role::Weight));
  Operands needed;
  if (context.needs_grad(1)) needed.input = input;
  if (context.needs_grad(0)) needed.weight = weight;
  if (context.needs_grad(0) || context.needs_grad(1)) {
    needed.gradient_scale = state_->fix_scale(Role::Gradient);
  }
  save(context, needed);
  return {fp8_matmul(input, weight, inputs[2])};
}

Tensors Fp8Product::backward(const BackwardContext& context, const Tensors& grads) const {
  // The bias gets the cotangent before it is quantised; the engine sums its rows.
  Tensors result{{}, {}, grads[0]};
  if (!context.needs_grad(0) && !context.needs_grad(1)) return result;
  const Operands operands = load(context);
  const Fp8Tensor grad = cast(Role::Gradient, grads[0], operands.gradient_scale);
  if (context.needs_grad(0)) result[0] = fp8_matmul(grad, transposed(operands.weight));
  if (context.needs_grad(1)) result[1] = fp8_matmul(transposed(grad), transposed(operands.input));
  context.forbid_second_derivative({result[0], result[1]}, grads);
  return result;
}

Fp8Tensor Fp8Product::cast(Role role, const Tensor& x, const Tensor& fixed_scale) const {
  Fp8Tensor result = state_->cast(role, x, fixed_scale);
  if (observer_) observer_(role, result);
  return result;
}

void Fp8Product::save(ForwardContext& context, const Operands& operands) {
  context.save(operands.input.codes);
  context.save(operands.input.scale);
  context.save(operands.weight.codes);
  context.save(operands.weight.scale);
  context.save(operands.gradient_scale);
}

Fp8Product::Operands Fp8Product::load(const BackwardContext& context) const {
  return {{context.saved(0), context.saved(1), format_for(Role::Input)},
          {context.saved(2), context.saved(3), format_for(Role::Weight)},
          context.saved(4)};
}

}  // namespace gradsmith::impl
