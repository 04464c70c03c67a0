// The layers under test. They know nothing of gradsmith.
#pragma once

#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/module.h>
#include <torch/types.h>

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct ScaledSine : torch::autograd::Function<ScaledSine> {
  static torch::Tensor forward(AutogradContext* ctx, const torch::Tensor& x, double scale) {
    ctx->save_for_backward({x});
    ctx->saved_data["scale"] = scale;
    return x.sin() * scale;
  }
  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    return {grads[0] * ctx->get_saved_variables()[0].cos() * ctx->saved_data["scale"].toDouble(),
            {}};
  }
};

// Has a fault: what is in saved_data outlives backward.
struct LeakyProduct : torch::autograd::Function<LeakyProduct> {
  static torch::Tensor forward(AutogradContext* ctx, const torch::Tensor& x,
                               const torch::Tensor& weight) {
    ctx->save_for_backward({weight});
    ctx->saved_data["x"] = x.clone();
    return x.mm(weight.t());
  }
  static variable_list backward(AutogradContext* ctx, const variable_list& grads) {
    return {grads[0].mm(ctx->get_saved_variables()[0]),
            grads[0].t().mm(ctx->saved_data["x"].toTensor())};
  }
};

struct LeakyLinear : torch::nn::Module {
  LeakyLinear(int64_t in, int64_t out)
      : weight(register_parameter("weight", torch::randn({out, in}))) {}
  torch::Tensor forward(const torch::Tensor& x) { return LeakyProduct::apply(x, weight); }
  torch::Tensor weight;
};
