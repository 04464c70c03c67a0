#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/gelu.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

#include <map>

#include "gradsmith/harness/program/ops.h"
#include "gradsmith/oracles/backend.h"
#include "gradsmith/oracles/errors.h"
#include "gradsmith/oracles/gradient_bounds.h"
#include "gradsmith/oracles/layer.h"

namespace gradsmith::oracles {
namespace {

namespace autograd = torch::autograd;
using harness::Aspect;
using harness::Data;
using harness::Key;
using harness::Name;
using harness::Op;
using harness::Statement;
using harness::View;

View view_of(const at::Tensor& x) {
  // Not mutable_data_ptr, which would count as a write.
  return {const_cast<void*>(x.const_data_ptr()),
          x.scalar_type() == at::kFloat ? harness::DType::F32 : harness::DType::BF16, x.sizes(),
          x.strides()};
}

at::Tensor create(const Data& data) {
  const at::ScalarType dtype = data.dtype == harness::DType::F32 ? at::kFloat : at::kBFloat16;
  at::Tensor x = at::empty_strided({std::ssize(data.storage)}, {1}, dtype);
  data.store(x.mutable_data_ptr());
  x.unsafeGetTensorImpl()->set_sizes_and_strides(data.shape, data.strides);
  return x;
}

at::Tensor dense_copy(const at::Tensor& x) { return x.clone(at::MemoryFormat::Contiguous); }

// With the same history: a node of the oracle's own would change the order of a later pass.
at::Tensor unrecorded_copy(const at::Tensor& x) {
  at::Tensor copy = dense_copy(x.detach());
  if (x.grad_fn()) autograd::impl::set_gradient_edge(copy, autograd::impl::gradient_edge(x));
  return copy;
}

// Tensor::register_hook keeps adding to the old node's list after `detach_`, so hooks are
// attached directly.
class SlotHook final : public autograd::FunctionPreHook {
 public:
  using Function = std::function<at::Tensor(const at::Tensor&, size_t slot)>;

  static void attach(const at::Tensor& x, Function function) {
    const auto& node = x.grad_fn();
    auto hook = std::make_unique<SlotHook>(node ? x.output_nr() : 0, std::move(function));
    (node ? node->tensor_pre_hooks() : autograd::impl::hooks(x)).push_back(std::move(hook));
  }

  SlotHook(size_t slot, Function function) : slot_(slot), function_(std::move(function)) {}
  Tensors operator()(const Tensors& grads) override {
    Tensors result = grads;
    if (grads[slot_].defined()) result[slot_] = function_(grads[slot_], slot_);
    return result;
  }

 private:
  size_t slot_;
  Function function_;
};

// Programs do on purpose what LibTorch warns of.
class Quiet final : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

class TorchSession final : public harness::Session {
 public:
  TorchSession(const harness::Program& program, harness::Witness* witness, LayerFactory factory,
               Accumulation accumulation)
      : program_(program),
        witness_(witness),
        factory_(std::move(factory)),
        accumulation_(accumulation),
        tensors_(program.tensors.size()),
        layers_(program.layers.size()) {
    // oneDNN picks kernels, and their precision, by processor. Threads only cost at these sizes.
    static const bool configured = [] {
      at::globalContext().setUserEnabledMkldnn(false);
      at::set_num_threads(1);
      return true;
    }();
    (void)configured;
  }

  void execute(int index, const std::vector<Data>& data) override {
    const Statement& s = program_.statements[index];
    try {
      const Tensors results = run(s, index, data);
      for (size_t i = 0; i < results.size(); ++i) tensors_[s.results[i].id] = results[i];
    } catch (const c10::Error& error) {
      bounds_.end_pass();
      throw classify(error.what_without_backtrace());
    } catch (const std::logic_error& error) {
      bounds_.end_pass();
      throw classify(error.what());
    }
  }

  void drop(int tensor) override { tensors_[tensor].reset(); }
  void drop_layers() override { layers_.clear(); }
  bool has(int tensor) const override { return tensors_[tensor].defined(); }
  bool requires_grad(int tensor) const override { return tensors_[tensor].requires_grad(); }
  bool is_leaf(int tensor) const override { return tensors_[tensor].is_leaf(); }
  View value(int tensor) const override { return view_of(tensors_[tensor]); }
  std::vector<View> buffers(int layer) const override { return layers_[layer]->buffers(); }

  std::optional<View> grad(int tensor) const override {
    const at::Tensor& grad = tensors_[tensor].unsafeGetTensorImpl()->grad();
    return grad.defined() ? std::optional(view_of(grad)) : std::nullopt;
  }

  void clear_grad(int tensor) override {
    if (grad(tensor)) tensors_[tensor].mutable_grad().reset();
  }

  std::optional<uint64_t> history(int tensor) override {
    try {
      const auto& node = tensors_[tensor].grad_fn();
      return node ? node->sequence_nr() + 1 : 0;
    } catch (const c10::Error&) {
      return std::nullopt;
    }
  }

  void watch(int tensor, Key key) override {
    const bool leaf = is_leaf(tensor);
    SlotHook::attach(tensors_[tensor], [this, key, leaf](const at::Tensor& arrived, size_t slot) {
      const GradientBounds::Terms terms = bounds_.settle(slot);
      // Left alone, two leaves can adopt one buffer as their `.grad` and then add to it twice.
      const bool copied = leaf || arrived._is_zerotensor();
      at::Tensor grad = copied ? unrecorded_copy(arrived) : arrived;
      const auto* guided = witness_->observe(
          key, view_of(grad), [&] { return arrival_bounds_[key.id] = terms.total().bound(); });
      if (guided == nullptr) return grad;
      if (!copied) grad = unrecorded_copy(grad);
      view_of(grad).write(*guided);
      return grad;
    });
  }

  std::vector<float> bound(int index, size_t result) override {
    const Statement& s = program_.statements[index];
    const at::NoGradGuard no_grad;
    if (s.op == Op::Grad) return arrival_bounds_[s.inputs[result].id];
    if (s.op == Op::Call) return layers_[s.layer.id]->rounding(result).bound();
    return forward_rounding(s.op, gather(s.operands), tensors_[s.results[result].id]).bound();
  }

 private:
  Tensors gather(const std::vector<Name>& names) const {
    Tensors tensors;
    tensors.reserve(names.size());
    for (const Name& name : names) tensors.push_back(tensors_[name.id]);
    return tensors;
  }

  Tensors operands(const Statement& s) const {
    Tensors tensors = gather(s.operands);
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (copies_operand(program_, s, i)) tensors[i] = dense_copy(tensors[i]);
    }
    return tensors;
  }

  void declare(const Statement& s, const std::vector<Data>& data) {
    Tensors parameters;
    for (const int id : program_.layers[s.layer.id].parameters) {
      tensors_[id] = create(data[parameters.size()]).requires_grad_(true);
      parameters.push_back(tensors_[id]);
    }
    layers_[s.layer.id] =
        s.op == Op::Subject
            ? factory_(parameters)
            : reference_linear(parameters[0], s.options.bias ? parameters[1] : at::Tensor(),
                               s.options.recipe);
  }

  Tensors call(const Statement& s, int index) {
    std::optional<c10::InferenceMode> inference;
    if (s.options.mode == harness::Mode::Inference) inference.emplace();
    const at::AutoGradMode mode(s.options.mode == harness::Mode::Grad);
    return layers_[s.layer.id]->forward(operands(s),
                                        {index, s.options.fp8, accumulation_, witness_});
  }

  Tensors pass(const Statement& s, const std::vector<Data>& data) {
    const Tensors roots = gather(s.operands);
    Tensors cotangents;
    for (const Data& each : data) cotangents.push_back(create(each));
    arrival_bounds_.clear();
    if (witness_ != nullptr) bounds_.begin_pass(roots, cotangents);
    Tensors results;
    if (s.op == Op::Backward) {
      autograd::backward(roots, cotangents, s.keeps_graph(), s.options.create_graph,
                         gather(s.inputs));
    } else {
      results = autograd::grad(roots, gather(s.inputs), cotangents, s.keeps_graph(),
                               s.options.create_graph, s.options.allow_unused);
    }
    bounds_.end_pass();
    for (int i = 0; witness_ != nullptr && i < std::ssize(cotangents); ++i) {
      witness_->observe({Aspect::Cotangent, i}, view_of(cotangents[i]), {});
    }
    // Which gradients alias each other is LibTorch's private business.
    for (at::Tensor& result : results) {
      if (result.defined()) result = dense_copy(result);
    }
    return results;
  }

  // LibTorch refuses to write an inference tensor only after it has done so.
  static at::Tensor write_target(const at::Tensor& x) {
    if (!x.is_inference()) return x;
    const c10::InferenceMode inference;
    return x.clone();
  }

  void act(const Statement& s, const at::Tensor& x) {
    switch (s.op) {
      case Op::ReluInPlace: write_target(x).relu_(); break;
      case Op::Write: {
        const at::NoGradGuard no_grad;
        write_target(x).mul_(0.5);
        break;
      }
      case Op::DetachInPlace: x.detach_(); break;
      case Op::RequiresGrad: x.requires_grad_(s.options.flag); break;
      case Op::RetainGrad: x.retain_grad(); break;
      default: {
        // For LibTorch's own refusal.
        if (!x.requires_grad()) x.register_hook([](const at::Tensor& /*grad*/) {});
        const auto factor = static_cast<float>(s.options.hook_scale);
        SlotHook::attach(x, [factor](const at::Tensor& grad, size_t) { return grad.mul(factor); });
      }
    }
  }

  void act_on_layer(const Statement& s) {
    const at::NoGradGuard no_grad;
    for (const int id : program_.layers[s.layer.id].parameters) {
      if (s.op == Op::ZeroGrad) clear_grad(id);
      if (s.op != Op::Step || !grad(id)) continue;
      tensors_[id].sub_(tensors_[id].grad().mul(static_cast<float>(s.options.lr)));
    }
  }

  Tensors compute(const Statement& s, const Tensors& in) const {
    const at::Tensor& x = in[0];
    const auto range = [&] { return range_of(s.options, program_.type(s.operands[0]).shape); };
    const harness::Shape& shape = program_.type(s.results[0]).shape;
    switch (s.op) {
      case Op::Add: return {x.add(in[1])};
      case Op::Sub: return {x.sub(in[1])};
      case Op::Mul: return {x.mul(in[1])};
      // A batched product can come back as a view of a temporary.
      case Op::Matmul:
        return {copies_operand(program_, s, 0) ? dense_copy(x.matmul(in[1])) : x.matmul(in[1])};
      case Op::Abs: return {x.abs()};
      case Op::Sin: return {x.sin()};
      case Op::Exp: return {x.exp()};
      case Op::Sqrt: return {x.sqrt()};
      case Op::Relu: return {x.relu()};
      case Op::Gelu: return {at::gelu(x)};
      case Op::Clone: return {dense_copy(x)};
      case Op::Transpose: return {x.dim() < 2 ? x.t() : x.transpose(-2, -1)};
      // In one run: over several, LibTorch rounds a bf16 sum between them.
      case Op::Sum: return {x.contiguous().sum()};
      case Op::Mean: return {x.contiguous().mean()};
      case Op::Reshape: return {x.view(shape)};
      case Op::Slice: return {x.slice(range().dim, range().start, range().end)};
      case Op::Cat: return {at::cat(in, range().dim)};
      case Op::Split: {
        const int dim = range().dim;
        return x.split_with_sizes({shape[dim], x.size(dim) - shape[dim]}, dim);
      }
      case Op::Detach: return {x.detach()};
      default: throw std::logic_error("the LibTorch backend lacks an op");
    }
  }

  Tensors run(const Statement& s, int index, const std::vector<Data>& data) {
    if (s.op == Op::Tensor) return {create(data[0]).requires_grad_(s.options.requires_grad)};
    if (s.op == Op::Call) return call(s, index);
    if (s.is_pass()) return pass(s, data);
    if (!s.results.empty()) return compute(s, operands(s));
    if (s.is_declaration()) {
      declare(s, data);
    } else if (s.operands.empty()) {
      act_on_layer(s);
    } else {
      act(s, tensors_[s.operands[0].id]);
    }
    return {};
  }

  const harness::Program& program_;
  harness::Witness* witness_;
  LayerFactory factory_;
  Accumulation accumulation_;
  Quiet quiet_;
  c10::WarningUtils::WarningHandlerGuard silence_{&quiet_};
  GradientBounds bounds_;
  std::map<int, std::vector<float>> arrival_bounds_;  // of the latest pass, by tensor
  Tensors tensors_;
  std::vector<std::unique_ptr<Layer>> layers_;
};

}  // namespace

harness::Backend libtorch(LayerFactory subject_layer, Accumulation accumulation) {
  return [factory = std::move(subject_layer), accumulation](const harness::Program& program,
                                                            harness::Witness* witness) {
    return std::make_unique<TorchSession>(program, witness, factory, accumulation);
  };
}

}  // namespace gradsmith::oracles
