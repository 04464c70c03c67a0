// Linear with FP8 emulated in LibTorch: its own casts, and products in double.
#include <ATen/ops/addmm.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "gradsmith/oracles/errors.h"
#include "gradsmith/oracles/layer.h"
#include "gradsmith/oracles/nodes.h"

namespace gradsmith::oracles {
namespace {

namespace autograd = torch::autograd;
using harness::CastRole;
using harness::Recipe;

constexpr std::array kRoles{CastRole::Input, CastRole::Weight, CastRole::Gradient};
constexpr std::array<int64_t, 1> kHistoryShape{16};
constexpr std::array<int64_t, 1> kUnitStride{1};

float largest(CastRole role) { return role == CastRole::Gradient ? 57344 : 448; }

float amax(const at::Tensor& x) {
  if (x.numel() == 0) return 0;
  return x.abs().nan_to_num_(0, std::numeric_limits<double>::infinity()).max().item<float>();
}

std::optional<float> scale_from(float amax, CastRole role) {
  if (amax == 0 || std::isinf(amax)) return std::nullopt;
  const float scale = largest(role) / amax;
  return std::isinf(scale) ? std::numeric_limits<float>::max() : scale;
}

// A layer's scaling state, which its graphs share.
class Scaling {
 public:
  explicit Scaling(Recipe recipe) : delayed_(recipe == Recipe::Delayed) {}

  float delayed_scale(CastRole role) { return meter(role).scale; }

  // Returns what the codes stand for, which double holds exactly.
  at::Tensor cast(const at::Tensor& x, CastRole role, float delayed_scale, const Call& call) {
    float scale = delayed_scale;
    if (delayed_) {
      meter(role).history[0] = std::max(meter(role).history[0], amax(x));
    } else {
      scale = scale_from(amax(x), role).value_or(1);
    }
    const at::Tensor codes =
        x.mul(scale)
            .clamp_(-largest(role), largest(role))
            .to(role == CastRole::Gradient ? at::kFloat8_e5m2 : at::kFloat8_e4m3fn)
            .contiguous();
    if (call.witness != nullptr) {
      const auto* bytes = static_cast<const uint8_t*>(codes.const_data_ptr());
      call.witness->observe_cast(call.statement, role, scale, {bytes, bytes + codes.numel()});
    }
    return codes.to(at::kDouble).mul_(1 / scale);
  }

  void roll() {
    for (const CastRole role : kRoles) {
      auto& [scale, history] = meter(role);
      const float now = history[0];
      if (now == 0) continue;
      scale = scale_from(std::ranges::max(history), role).value_or(scale);
      std::shift_left(history.begin() + 1, history.end(), 1);
      history.front() = 0;
      history.back() = now;
    }
  }

  std::vector<harness::View> views() {
    std::vector<harness::View> views;
    if (!delayed_) return views;
    for (Meter& each : meters_) {
      views.push_back({&each.scale});
      views.push_back({each.history.data(), harness::DType::F32, kHistoryShape, kUnitStride});
    }
    return views;
  }

 private:
  struct Meter {
    float scale = 1;
    std::array<float, kHistoryShape[0]> history{};
  };
  Meter& meter(CastRole role) { return meters_[static_cast<size_t>(role)]; }

  bool delayed_;
  std::array<Meter, kRoles.size()> meters_;
};

// Runs before any other node, so that the refusal does not depend on what else would raise.
struct SecondDerivative final : Node {
  explicit SecondDerivative(autograd::edge_list edges)
      : Node(std::numeric_limits<uint64_t>::max(), std::move(edges)) {}
  Tensors apply(Tensors&& /*grads*/) override { TORCH_CHECK(false, kSecondDerivativeMessage); }
};

// Gradients for rows, weight and bias.
struct Fp8Backward final : ProductNode {
  using ProductNode::ProductNode;

  Tensors apply(Tensors&& grads) override {
    const at::Tensor x = rows.unpack();
    const at::Tensor w = weight.unpack();
    const at::Tensor& grad = grads[0];
    Tensors result(3);
    if (!grad.defined()) return result;
    if (task_should_compute_output(2)) result[2] = grad;
    if (!task_should_compute_output(0) && !task_should_compute_output(1)) return result;
    {
      const at::NoGradGuard no_grad;
      const at::Tensor dy = scaling->cast(grad, CastRole::Gradient, gradient_scale, call);
      const bool on_tensor_cores = call.accumulation == Accumulation::TensorCores;
      latest = {{{dy, w, on_tensor_cores}, {dy.t(), x, on_tensor_cores}}};
      for (size_t i = 0; i < latest.size(); ++i) {
        if (!task_should_compute_output(i)) continue;
        result[i] = latest[i].left.mm(latest[i].right).to(at::kFloat);
      }
    }
    if (at::GradMode::is_enabled()) {
      autograd::edge_list edges = next_edges();
      edges.push_back(autograd::impl::gradient_edge(grad));
      const NodePtr refusal = new_node<SecondDerivative>(std::move(edges));
      for (size_t i = 0; i < latest.size(); ++i) autograd::set_history(result[i], refusal);
    }
    return result;
  }

  void release_variables() override {
    rows.reset_data();
    weight.reset_data();
    latest = {};
  }

  autograd::SavedVariable rows;
  autograd::SavedVariable weight;
  std::shared_ptr<Scaling> scaling;
  float gradient_scale = 1;
  Call call;
};

class ReferenceLinear final : public Layer {
 public:
  ReferenceLinear(at::Tensor weight, at::Tensor bias, Recipe recipe)
      : weight_(std::move(weight)),
        bias_(std::move(bias)),
        recipe_(recipe),
        scaling_(std::make_shared<Scaling>(recipe)) {}

  Tensors forward(const Tensors& inputs, const Call& call) override {
    const at::Tensor& x = inputs[0];
    shape_ = x.sizes().vec();
    shape_.back() = weight_.size(0);
    dtype_ = x.scalar_type();
    at::Tensor rows = x.to(at::kFloat);
    if (x.dim() != 2) rows = x.dim() == 1 ? rows.unsqueeze(0) : rows.flatten(0, -2);
    at::Tensor y = recipe_ != Recipe::None && call.fp8 ? fp8_product(rows, call) : product(rows);
    result_ = y;
    // A copy, so that the output is not a view.
    if (x.dim() != 2) y = y.view(shape_).clone();
    return {y.to(dtype_)};
  }

  Rounding rounding(size_t /*output*/) const override {
    Rounding rounding = product_rounding(latest_.left, latest_.right, dtype_, [&] {
      return added_bias_.defined() ? result_.to(at::kDouble).sub(added_bias_) : result_;
    });
    if (latest_.on_tensor_cores) rounding.relative += tensor_core_error(weight_.size(1));
    if (bias_.defined()) rounding.magnitude.add_(bias_.abs());
    return rounding;
  }

  std::vector<harness::View> buffers() override { return scaling_->views(); }

 private:
  at::Tensor product(const at::Tensor& rows) {
    latest_ = {rows, weight_.t()};
    added_bias_ = bias_;
    return bias_.defined() ? at::addmm(bias_, rows, latest_.right) : rows.mm(latest_.right);
  }

  at::Tensor fp8_product(const at::Tensor& rows, const Call& call) {
    Scaling& scaling = *scaling_;
    at::Tensor x;
    at::Tensor w;
    at::Tensor y;
    {
      const at::NoGradGuard no_grad;
      x = scaling.cast(rows, CastRole::Input, scaling.delayed_scale(CastRole::Input), call);
      w = scaling.cast(weight_, CastRole::Weight, scaling.delayed_scale(CastRole::Weight), call);
      latest_ = {x, w.t(), call.accumulation == Accumulation::TensorCores};
      y = x.mm(latest_.right);
      if (bias_.defined()) {
        added_bias_ = bias_.to(at::kBFloat16);
        y.add_(added_bias_);
      }
      y = y.to(at::kFloat);
    }
    if (autograd::compute_requires_grad(rows, weight_, bias_)) {
      const auto node = new_node<Fp8Backward>(autograd::collect_next_edges(rows, weight_, bias_));
      if (node->should_compute_output(1)) node->rows = autograd::SavedVariable(x, false);
      if (node->should_compute_output(0)) node->weight = autograd::SavedVariable(w, false);
      node->scaling = scaling_;
      node->gradient_scale = scaling.delayed_scale(CastRole::Gradient);
      node->call = call;
      autograd::set_history(y, NodePtr(node));
    }
    if (at::GradMode::is_enabled()) scaling.roll();
    return y;
  }

  at::Tensor weight_;
  at::Tensor bias_;
  Recipe recipe_;
  std::shared_ptr<Scaling> scaling_;
  // The latest call.
  ProductNode::Factors latest_;
  at::Tensor added_bias_;
  at::Tensor result_;
  std::vector<int64_t> shape_;
  at::ScalarType dtype_ = at::kFloat;
};

}  // namespace

std::unique_ptr<Layer> reference_linear(at::Tensor weight, at::Tensor bias, Recipe recipe) {
  return std::make_unique<ReferenceLinear>(std::move(weight), std::move(bias), recipe);
}

}  // namespace gradsmith::oracles
