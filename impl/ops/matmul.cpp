#include "gradsmith/impl/autograd/function.h"
#include "gradsmith/impl/error.h"
#include "gradsmith/impl/ops/ops.h"
#include "gradsmith/impl/raw.h"

namespace gradsmith::impl {
namespace {

// Inputs: two matrices or equal batches of them, and an optional bias.
class Product final : public Function {
 public:
  Tensors forward(ForwardContext& context, const Tensors& inputs) override {
    context.save_if(context.needs_grad(1), inputs[0]);
    context.save_if(context.needs_grad(0), inputs[1]);
    const Tensor product = raw::matmul(inputs[0], inputs[1]);
    return {inputs[2].defined() ? raw::binary(kernels::Binary::Add, product, inputs[2]) : product};
  }

  Tensors backward(const BackwardContext& context, const Tensors& grads) const override {
    Tensors result{{}, {}, grads[0]};
    if (context.needs_grad(0)) result[0] = addmm(grads[0], transpose(context.saved(1)), {});
    if (context.needs_grad(1)) result[1] = addmm(transpose(context.saved(0)), grads[0], {});
    return result;
  }
};

// A vector as a one-row matrix. Unlike `reshape` this never copies, so the product saves the
// caller's own storage and notices a write to it.
Tensor as_row(const Tensor& vector) { return expand(vector, {1, vector.shape()[0]}); }

Shape batch_of(const Tensor& x) { return {x.shape().begin(), x.shape().end() - 2}; }

Tensor with_batch(const Tensor& x, Shape batch) {
  batch.insert(batch.end(), x.shape().end() - 2, x.shape().end());
  return batch == x.shape() ? x : expand(x, batch);
}

}  // namespace

Tensor addmm(const Tensor& a, const Tensor& b, const Tensor& bias) {
  return call<Product>({a, b, bias});
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  require(a.rank() >= 1 && b.rank() >= 1, ErrorCode::InvalidArgument,
          "matmul needs at least one dimension");
  const Tensor left = a.rank() == 1 ? as_row(a) : a;
  const Tensor right = b.rank() == 1 ? transpose(as_row(b)) : b;
  Shape shape = broadcast(batch_of(left), batch_of(right));
  const Tensor product = addmm(with_batch(left, shape), with_batch(right, shape), {});
  if (a.rank() > 1) shape.push_back(a.shape()[a.rank() - 2]);
  if (b.rank() > 1) shape.push_back(b.shape().back());
  return reshape_result(product, shape);
}

}  // namespace gradsmith::impl
