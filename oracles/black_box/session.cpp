#include "gradsmith/oracles/black_box/session.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <set>

#include "gradsmith/harness/program/ops.h"
#include "gradsmith/oracles/black_box/self_oracle.h"

namespace gradsmith::oracles {
namespace {

namespace autograd = torch::autograd;
using harness::Data;
using harness::ErrorClass;
using harness::Op;
using harness::Statement;

const void* storage_of(const at::Tensor& x) {
  return x.defined() && x.has_storage() ? x.storage().unsafeGetStorageImpl() : nullptr;
}

// The same storage, version counter and history, but no view. Whether a layer returns a view is its
// own affair, and LibTorch forbids writes to some.
at::Tensor unviewed(const at::Tensor& x) {
  if (!x.is_view()) return x;
  at::Tensor alias = x.detach();
  if (x.grad_fn()) autograd::impl::set_gradient_edge(alias, autograd::impl::gradient_edge(x));
  return alias;
}

class OracleSession final : public BlackBoxSession {
 public:
  OracleSession(const harness::Program& program, harness::Witness* witness,
                const Workshop& workshop, harness::OracleMode mode)
      : BlackBoxSession(program, witness, workshop,
                        witness != nullptr ? Allocations::Zeroed : Allocations::Tracked),
        mode_(mode) {}

  int64_t live_bytes() const override { return allocations_.live_bytes(); }

 private:
  std::unique_ptr<Instance> instantiate(const Statement& s, const State& state) override {
    if (!mode_.replay) return workshop_.make(Side::Reference, state);
    return replaying_instance(workshop_, state, program_.layers[s.layer.id].signature, witness_);
  }

  // The oracle must still have whatever the subject has not consumed.
  bool retains(const Statement& pass) const override {
    return pass.keeps_graph() || mode_.replay ||
           (witness_ != nullptr && witness_->subject_raised());
  }

  at::Tensor noise_like(const at::Tensor& x, double size) {
    return create(harness::normal_data({x.sizes().vec()}, mode_.shake, stream_++), device_)
        .mul_(size * workshop_.box().precision.shake);
  }

  Tensors call_instance(Instance& instance, const Tensors& inputs, int index) override {
    if (mode_.shake == 0) return instance.forward(inputs, index);
    Tensors shaken = inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (workshop_.box().inputs[i].given) continue;
      const at::Tensor& x = inputs[i];
      const at::Tensor scaled = x.mul(noise_like(x, 1).add_(1));
      // The small sum takes a zero off a kink.
      shaken[i] = scaled.add(noise_like(x, 1e-3)).to(x.scalar_type());
    }
    Tensors outputs = instance.forward(shaken, index);
    for (at::Tensor& y : outputs) {
      if (!y.grad_fn()) continue;
      // The recorder writes the subject's values into it, which must not reach a saved output.
      at::Tensor copy = dense_copy(y.detach());
      autograd::impl::set_gradient_edge(copy, autograd::impl::gradient_edge(y));
      y = std::move(copy);
      attach_hook(y, [factor = noise_like(y, 1).add_(1)](const at::Tensor& grad, size_t /*slot*/) {
        return grad.mul(factor).to(grad.scalar_type());
      });
    }
    return outputs;
  }

  // A compiler may round each op of a region in its own way.
  void after_inlined(const Statement& s) override {
    if (mode_.shake == 0 || s.op == Op::Detach || info(s.op).is_view || !s.inlined.empty()) return;
    const at::Tensor& y = tensors_[s.results[0].id];
    const at::Tensor factor = noise_like(y, 1).add_(1);
    view_of(y).write(view_of(y.detach().mul(factor)).read());
    if (!y.grad_fn()) return;
    attach_hook(y, [factor](const at::Tensor& grad, size_t /*slot*/) {
      return grad.mul(factor).to(grad.scalar_type());
    });
  }

  harness::OracleMode mode_;
  uint32_t stream_ = 0;
};

}  // namespace

bool is_alias(const Tensors& outputs, size_t output, const Tensors& inputs,
              const Instance& instance) {
  const at::Tensor& y = outputs[output];
  if (storage_of(y) == nullptr) return false;
  const auto shares = [&](const auto& others) {
    return std::ranges::count(others, storage_of(y), storage_of) > 0;
  };
  return shares(inputs) || shares(std::span(outputs).first(output)) ||
         shares(instance.parameters()) || shares(instance.buffers()) ||
         at::has_internal_overlap(y) == at::MemOverlap::Yes;
}

BlackBoxSession::BlackBoxSession(const harness::Program& program, harness::Witness* witness,
                                 const Workshop& workshop, Allocations::Policy policy)
    : TorchSession(program, witness, workshop.layer().device),
      workshop_(workshop),
      allocations_(policy, workshop.layer().device),
      instances_(program.layers.size()) {}

void BlackBoxSession::drop_layers() {
  TorchSession::drop_layers();
  instances_.clear();
  shown_buffers_.clear();
}

harness::View BlackBoxSession::value(int tensor) const {
  harness::View view = TorchSession::value(tensor);
  // As `x.data = torch.empty(0)` leaves it.
  if (view.size() == 0 && harness::element_count(program_.tensors[tensor].type.shape) > 0) {
    view.emptied = true;
  }
  return view;
}

std::vector<harness::View> BlackBoxSession::buffers(int layer) const {
  if (!instances_[layer]) return TorchSession::buffers(layer);
  shown_buffers_ = instances_[layer]->buffers();
  std::vector<harness::View> views;
  for (const at::Tensor& buffer : shown_buffers_) {
    views.push_back(buffer.defined() ? view_of(buffer) : harness::View{.emptied = true});
  }
  return views;
}

void BlackBoxSession::set_grad(int tensor, const std::vector<float>& values) {
  const at::Tensor& x = tensors_[tensor];
  if (x.numel() != std::ssize(values)) return;
  x.mutable_grad() = at::empty(x.sizes(), x.options());
  view_of(x.mutable_grad()).write(values);
}

void BlackBoxSession::translate_exception() {
  const harness::Raised refusal = workshop_.current_refusal();
  // The tasks of a failed pass pin their tensors until the thread's next pass.
  at::ones({}).requires_grad_(true).backward();
  throw harness::Raised(refusal);
}

void BlackBoxSession::declare(const Statement& s, const std::vector<Data>& data) {
  if (s.op != Op::Subject) return TorchSession::declare(s, data);
  Tensors noise;
  for (Data each : data) {
    each.dtype = harness::DType::F32;
    noise.push_back(create(each, device_));
  }
  const auto& instance = instances_[s.layer.id] = instantiate(s, workshop_.initial_state(noise));
  const std::vector<int>& ids = program_.layers[s.layer.id].parameters;
  for (size_t i = 0; i < ids.size(); ++i) tensors_[ids[i]] = instance->parameters()[i];
}

void BlackBoxSession::check_shapes(const Statement& s, const Tensors& outputs) const {
  if (outputs.size() != s.results.size()) {
    throw harness::Raised(
        ErrorClass::Misshapen,
        c10::str("expected ", s.results.size(), " output tensor(s), actual ", outputs.size()));
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const harness::TensorType& type = program_.type(s.results[i]);
    if (outputs[i].sizes() == at::IntArrayRef(type.shape) && dtype_of(outputs[i]) == type.dtype)
      continue;
    throw harness::Raised(ErrorClass::Misshapen,
                          c10::str("output ", i, ": expected ", harness::to_text(type.shape), " ",
                                   to_text(type.dtype), "; actual ", outputs[i].sizes(), " ",
                                   to_text(dtype_of(outputs[i]))));
  }
}

Tensors BlackBoxSession::forward(const Statement& s, int index, const Tensors& inputs) {
  if (!instances_[s.layer.id]) return TorchSession::forward(s, index, inputs);
  Instance& instance = *instances_[s.layer.id];
  const Tensors outputs = call_instance(instance, inputs, index);
  check_shapes(s, outputs);
  Tensors separate;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool needs_copy = !is_emptied(outputs[i]) && is_alias(outputs, i, inputs, instance);
    separate.push_back(needs_copy ? dense_copy(outputs[i]) : unviewed(outputs[i]));
  }
  return separate;
}

// LibTorch lets gradients share a buffer with each other and with a cotangent, and then adds to it
// twice. One that shares it with the layer stays as it is, so that an overwrite shows.
Tensors BlackBoxSession::pass(const Statement& s, const Tensors& cotangents) {
  Tensors results = differentiate(s, cotangents, retains(s));
  std::set<const void*> taken;
  for (const at::Tensor& cotangent : cotangents) taken.insert(storage_of(cotangent));
  for (const at::Tensor& x : tensors_) taken.insert(storage_of(x));
  const auto separate = [&](at::Tensor& gradient) {
    if (!gradient.defined() || is_emptied(gradient)) return;
    if (gradient.is_sparse()) {
      gradient = gradient.to_dense();
    } else if (!taken.insert(storage_of(gradient)).second || !gradient.is_contiguous() ||
               gradient._is_zerotensor()) {
      gradient = dense_copy(gradient);
    }
  };
  for (int id = 0; id < std::ssize(tensors_); ++id) {
    if (has(id) && grad_of(id).defined()) separate(tensors_[id].mutable_grad());
  }
  for (at::Tensor& result : results) {
    separate(result);
    if (!result.defined()) continue;
    // A second graph may have saved it, or made it a view.
    result = s.options.create_graph ? dense_copy(result) : result.variable_data();
  }
  return results;
}

Tensors BlackBoxSession::run(const Statement& s, int index, const std::vector<Data>& data) {
  if (s.op == Op::Example) {
    const harness::TensorType& type = program_.type(s.results[0]);
    return {workshop_.example(type.example, type.shape.empty() ? 0 : type.shape[0], s.options.seed)
                .requires_grad_(s.options.requires_grad)};
  }
  if (s.op == Op::Write) {
    const harness::TensorType& type = program_.type(s.operands[0]);
    // Halving could take them out of what the layer accepts.
    if (type.example >= 0 || type.dtype == harness::DType::Other) {
      const at::NoGradGuard no_grad;
      const at::Tensor& x = tensors_[s.operands[0].id];
      TORCH_CHECK(!x.is_inference(), "Inplace update to inference tensor");
      x.copy_(type.example >= 0 && workshop_.box().inputs[type.example].batched ? x.flip(0)
                                                                                : x.clone());
      return {};
    }
  }
  if (s.op == Op::Train && instances_[s.layer.id]) instances_[s.layer.id]->train(s.options.flag);
  if (s.is_pass() && workshop_.box().is_random) workshop_.seed(index);
  return TorchSession::run(s, index, data);
}

harness::Backend black_box_oracle(std::shared_ptr<const Workshop> workshop,
                                  harness::OracleMode mode) {
  return [workshop = std::move(workshop), mode](const harness::Program& program,
                                                harness::Witness* witness) {
    return std::make_unique<OracleSession>(program, witness, *workshop, mode);
  };
}

}  // namespace gradsmith::oracles
