// A small residual network with every GEMM in FP8, and its training loop.
#pragma once

#include <gradsmith/impl/autograd/engine.h>
#include <gradsmith/impl/modes.h>
#include <gradsmith/impl/norm_layers.h>
#include <gradsmith/impl/ops/ops.h>

#include "task.h"

namespace training {

namespace gs = gradsmith::impl;

class Model {
 public:
  explicit Model(gs::Recipe recipe) : recipe_(recipe) {
    const auto embed = linear(kInputs, kWidth);
    const gs::Norm mlp_norm = norm();
    const auto fc1 = linear(kWidth, kHidden);
    const gs::LayerNormMLP mlp(mlp_norm, fc1, gs::Activation::Gelu, linear(kHidden, kWidth));
    const gs::Norm head_norm = norm();
    const gs::LayerNormLinear head(head_norm, linear(kWidth, kOutputs));

    const auto residual = [](const gs::Tensors& in) { return gs::Tensors{add(in[0], in[1])}; };
    const auto stream = pipeline_.linear(embed, pipeline_.input());
    const auto update = mlp.add_to(pipeline_, stream)[0];
    pipeline_.output(head.add_to(pipeline_, pipeline_.apply(residual, {stream, update})[0])[0]);
  }

  gs::Tensor loss(const Batch& data) const {
    const int64_t rows = std::ssize(data.inputs) / kInputs;
    const gs::Fp8Scope scope;
    const gs::Tensor y = pipeline_.run({gs::Tensor::from_values(data.inputs, {rows, kInputs})})[0];
    const gs::Tensor error = sub(y, gs::Tensor::from_values(data.targets, y.shape()));
    return mean(mul(error, error));
  }

  // SGD with momentum.
  void step(float rate) {
    const gs::NoGrad no_grad;
    for (auto& [value, velocity] : parameters_) {
      velocity = add(scale(velocity, kMomentum), value.grad());
      assign(value, sub(value, scale(velocity, rate)));
      value.clear_grad();
    }
  }

 private:
  struct Parameter {
    gs::Tensor value;
    gs::Tensor velocity;
  };

  gs::Tensor trainable(gs::Tensor value) {
    value.set_requires_grad(true);
    parameters_.push_back({value, gs::Tensor::full(value.shape(), 0)});
    return value;
  }

  std::shared_ptr<gs::Linear> linear(int64_t in, int64_t out) {
    const gs::Tensor weight =
        trainable(gs::Tensor::from_values(initial_weight(out, in, ++linears_), {out, in}));
    return std::make_shared<gs::Linear>(weight, trainable(gs::Tensor::full({out}, 0)), recipe_);
  }

  gs::Norm norm() {
    const gs::Tensor weight = trainable(gs::Tensor::full({kWidth}, 1));
    return {gs::NormKind::Layer, weight, trainable(gs::Tensor::full({kWidth}, 0))};
  }

  gs::Recipe recipe_;
  uint32_t linears_ = 0;
  std::vector<Parameter> parameters_;
  gs::Pipeline pipeline_;
};

// On held-out data, which goes through FP8 too.
inline Losses train(gs::Recipe recipe) {
  Model model(recipe);
  const auto held_out_loss = [&] {
    const gs::NoGrad no_grad;
    return model.loss(batch(kHeldOut, kSteps)).to_values()[0];
  };
  const float before = held_out_loss();
  for (int step = 0; step < kSteps; ++step) {
    gs::backward({model.loss(batch(kBatch, step))}, {gs::Tensor::full({}, 1)});
    model.step(learning_rate(step));
  }
  return {before, held_out_loss()};
}

}  // namespace training
