#include "gradsmith/subjects/impl_backend.h"

#include <algorithm>
#include <optional>

#include "gradsmith/harness/program/ops.h"
#include "gradsmith/harness/program/text.h"
#include "gradsmith/impl/autograd/engine.h"
#include "gradsmith/impl/autograd/node.h"
#include "gradsmith/impl/error.h"
#include "gradsmith/impl/modes.h"
#include "gradsmith/impl/ops/ops.h"
#include "gradsmith/kernels/cuda.h"
#include "gradsmith/subjects/host_mirror.h"

namespace gradsmith::subjects {
namespace {

using harness::Data;
using harness::ErrorClass;
using harness::Op;
using harness::Statement;
using harness::View;
using impl::Tensor;
using impl::Tensors;

ErrorClass error_class(impl::ErrorCode code) {
  using impl::ErrorCode;
  switch (code) {
    case ErrorCode::InvalidArgument: break;
    case ErrorCode::Unsupported: return ErrorClass::Unsupported;
    case ErrorCode::Emptied: return ErrorClass::Emptied;
    case ErrorCode::Freed: return ErrorClass::Freed;
    case ErrorCode::Modified: return ErrorClass::Modified;
    case ErrorCode::NoGraph: return ErrorClass::NoGraph;
    case ErrorCode::UnusedInput: return ErrorClass::UnusedInput;
    case ErrorCode::NotTrainable: return ErrorClass::NotTrainable;
    case ErrorCode::FlagOnNonLeaf: return ErrorClass::FlagOnNonLeaf;
    case ErrorCode::WriteToLeaf: return ErrorClass::WriteToLeaf;
    case ErrorCode::Overlap: return ErrorClass::Overlap;
    case ErrorCode::DetachView: return ErrorClass::DetachView;
    case ErrorCode::Inference: return ErrorClass::Inference;
    case ErrorCode::SecondDerivative: return ErrorClass::SecondDerivative;
  }
  return ErrorClass::Other;
}

// Each pair of enums lists the same cases in the same order.
template <class To, class From>
To same_case(From value) {
  return static_cast<To>(value);
}
static_assert(int(impl::Recipe::Delayed) == int(harness::Recipe::Delayed) &&
              int(impl::Mode::Inference) == int(harness::Mode::Inference) &&
              int(impl::Role::Gradient) == int(harness::CastRole::Gradient) &&
              int(impl::DType::BF16) == int(harness::DType::BF16));

kernels::Device& device_at(Place place) {
  try {
    return place == Place::Cuda ? kernels::cuda() : kernels::cpu();
  } catch (const kernels::DeviceUnavailable& error) {
    throw harness::InputError(std::string("--device cuda: ") + error.what());
  }
}

void show(harness::Witness& witness, int call, impl::Role role, const impl::Fp8Tensor& x) {
  HostMirror mirror;
  mirror.fetch({x.codes, x.scale});
  const auto* codes = static_cast<const uint8_t*>(mirror.view(x.codes).data);
  witness.observe_cast(call, same_case<harness::CastRole>(role), mirror.view(x.scale).read()[0],
                       {codes, codes + x.codes.numel()});
}

class ImplSession final : public harness::Session {
 public:
  ImplSession(const harness::Program& program, harness::Witness* witness, ImplLayers factories,
              kernels::Device& device)
      : program_(program),
        witness_(witness),
        factories_(factories),
        device_(device),
        tensors_(program.tensors.size()),
        layers_(program.layers.size()) {}

  void execute(int index, const std::vector<Data>& data) override {
    const Statement& s = program_.statements[index];
    mirror_.forget();
    try {
      const Tensors results = run(s, index, data);
      if (results.size() != s.results.size()) throw std::length_error("wrong number of outputs");
      for (size_t i = 0; i < results.size(); ++i) tensors_[s.results[i].id] = results[i];
      if (&device_ != &kernels::cpu() && witness_ != nullptr) prefetch(s);
    } catch (const impl::Error& error) {
      throw harness::Raised(error_class(error.code()), error.what());
    } catch (const std::exception& error) {
      throw harness::Raised(ErrorClass::Other, error.what());
    }
  }

  void drop(int tensor) override { tensors_[tensor] = {}; }
  void drop_layers() override { layers_.clear(); }
  bool has(int tensor) const override { return tensors_[tensor].defined(); }
  bool requires_grad(int tensor) const override { return tensors_[tensor].requires_grad(); }
  bool is_leaf(int tensor) const override { return tensors_[tensor].is_leaf(); }
  View value(int tensor) const override { return mirror_.view(tensors_[tensor]); }
  void clear_grad(int tensor) override { tensors_[tensor].clear_grad(); }

  std::optional<View> grad(int tensor) const override {
    const Tensor& grad = tensors_[tensor].grad();
    return grad.defined() ? std::optional(mirror_.view(grad)) : std::nullopt;
  }

  std::vector<View> buffers(int layer) const override {
    std::vector<View> views;
    for (const Tensor& buffer : buffers_of(layer)) views.push_back(mirror_.view(buffer));
    return views;
  }

  std::optional<uint64_t> history(int tensor) override {
    try {
      const auto& node = impl::detail::history(tensors_[tensor]).node;
      return node ? node->priority + 1 : 0;
    } catch (const impl::Error&) {
      return std::nullopt;
    }
  }

  void watch(int tensor, harness::Key key) override {
    tensors_[tensor].register_hook([witness = witness_, key](const Tensor& grad) {
      witness->observe(key, HostMirror().view(grad), {});
      return grad;
    });
  }

  void set_clock(int time) override { tracker_->set_clock(time); }

  std::vector<harness::Block> blocks() const override {
    std::vector<harness::Block> blocks;
    blocks.reserve(tracker_->blocks().size());
    for (const auto& block : tracker_->blocks()) {
      blocks.push_back({static_cast<int64_t>(block.bytes), block.born,
                        block.died.value_or(harness::Block::kNever), block.emptied});
    }
    return blocks;
  }

  std::optional<size_t> block_of(int tensor) const override {
    return tensors_[tensor].storage().block();
  }

 private:
  struct Layer {
    std::unique_ptr<impl::Linear> linear;
    Forward subject;
  };

  Tensor create(const Data& data) const {
    const auto dtype = same_case<impl::DType>(data.dtype);
    const Tensor flat = Tensor::empty({std::ssize(data.storage)}, dtype, device_);
    std::vector<float> bytes(data.storage.size());
    data.store(bytes.data());
    device_.upload(flat.raw_data(), bytes.data(), flat.storage().bytes());
    return flat.alias(data.shape, data.strides, 0);
  }

  // After these statements the recorder looks at the newest tensors and layers. One wait for all
  // of them is far cheaper than one each.
  void prefetch(const Statement& s) {
    if (!s.results.empty()) newest_tensor_ = s.results.back().id;
    if (s.is_declaration()) newest_layer_ = s.layer.id;
    if (s.is_declaration())
      newest_tensor_ += static_cast<int>(program_.layers[s.layer.id].parameters.size());
    if (!s.may_write() && !s.is_declaration()) return;
    Tensors wanted;
    for (int id = newest_tensor_; id >= 0 && id > newest_tensor_ - harness::kRecentTensors; --id) {
      if (has(id)) wanted.insert(wanted.end(), {tensors_[id], tensors_[id].grad()});
    }
    for (int id = newest_layer_; id >= 0 && id > newest_layer_ - harness::kRecentLayers; --id) {
      std::ranges::move(buffers_of(id), std::back_inserter(wanted));
    }
    mirror_.fetch(wanted);
  }

  Tensors buffers_of(int layer) const {
    Tensors buffers;
    const auto& linear = layers_[layer].linear;
    if (!linear || linear->fp8_state()->recipe() != impl::Recipe::Delayed) return buffers;
    for (const impl::Role role : impl::kRoles) {
      buffers.push_back(linear->fp8_state()->scale(role));
      buffers.push_back(linear->fp8_state()->amax_history(role));
    }
    return buffers;
  }

  Tensors gather(const std::vector<harness::Name>& names) const {
    Tensors tensors;
    tensors.reserve(names.size());
    for (const harness::Name& name : names) tensors.push_back(tensors_[name.id]);
    return tensors;
  }

  Tensors operands(const Statement& s) const {
    Tensors tensors = gather(s.operands);
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (copies_operand(program_, s, i)) tensors[i] = clone(tensors[i]);
    }
    return tensors;
  }

  void declare(const Statement& s, const std::vector<Data>& data) {
    Tensors parameters;
    for (const int id : program_.layers[s.layer.id].parameters) {
      tensors_[id] = create(data[parameters.size()]);
      tensors_[id].set_requires_grad(true);
      parameters.push_back(tensors_[id]);
    }
    Layer& layer = layers_[s.layer.id];
    if (s.op == Op::Subject) {
      layer.subject = factories_.subject(parameters);
    } else {
      layer.linear = factories_.linear(parameters[0], s.options.bias ? parameters[1] : Tensor(),
                                       same_case<impl::Recipe>(s.options.recipe));
    }
  }

  Tensors call(const Statement& s, int index) {
    const impl::ScopedMode mode(same_case<impl::Mode>(s.options.mode));
    std::optional<impl::Fp8Scope> scope;
    if (s.options.fp8) scope.emplace();
    const Layer& layer = layers_[s.layer.id];
    if (!layer.linear) return layer.subject(operands(s));
    if (witness_ != nullptr) {
      layer.linear->fp8_state()->set_observer(
          [witness = witness_, index](impl::Role role, const impl::Fp8Tensor& x) {
            show(*witness, index, role, x);
          });
    }
    return {layer.linear->forward(operands(s)[0])};
  }

  Tensors pass(const Statement& s, const std::vector<Data>& data) {
    Tensors cotangents;
    for (const Data& each : data) cotangents.push_back(create(each));
    const impl::BackwardOptions options{s.options.retain_graph, s.options.create_graph,
                                        s.options.allow_unused};
    Tensors results;
    if (s.op == Op::Backward) {
      impl::backward(gather(s.operands), cotangents, gather(s.inputs), options);
    } else {
      results = impl::grad(gather(s.operands), cotangents, gather(s.inputs), options);
    }
    for (int i = 0; witness_ != nullptr && i < std::ssize(cotangents); ++i) {
      witness_->observe({harness::Aspect::Cotangent, i}, HostMirror().view(cotangents[i]), {});
    }
    for (Tensor& result : results) {
      if (result.defined()) result = clone(result);
    }
    return results;
  }

  static void act(const Statement& s, const Tensor& x) {
    switch (s.op) {
      case Op::ReluInPlace: relu_(x); break;
      case Op::Write: {
        const impl::NoGrad no_grad;
        assign(x, scale(x, 0.5F));
        break;
      }
      case Op::DetachInPlace: x.detach_(); break;
      case Op::RequiresGrad: x.set_requires_grad(s.options.flag); break;
      case Op::RetainGrad: x.retain_grad(); break;
      default:
        x.register_hook([factor = static_cast<float>(s.options.hook_scale)](const Tensor& grad) {
          return scale(grad, factor);
        });
    }
  }

  void act_on_layer(const Statement& s) {
    const impl::NoGrad no_grad;
    const auto& linear = layers_[s.layer.id].linear;
    if (s.op == Op::Train && linear) linear->set_training(s.options.flag);
    for (const int id : program_.layers[s.layer.id].parameters) {
      const Tensor& parameter = tensors_[id];
      if (s.op == Op::ZeroGrad) parameter.clear_grad();
      if (s.op != Op::Step || !parameter.grad().defined()) continue;
      assign(parameter, sub(parameter, scale(parameter.grad(), static_cast<float>(s.options.lr))));
    }
  }

  Tensors compute(const Statement& s, const Tensors& in) const {
    const Tensor& x = in[0];
    const auto range = [&] { return range_of(s.options, x.shape()); };
    const harness::Shape& shape = program_.type(s.results[0]).shape;
    switch (s.op) {
      case Op::Add: return {add(x, in[1])};
      case Op::Sub: return {sub(x, in[1])};
      case Op::Mul: return {mul(x, in[1])};
      case Op::Matmul: {
        const Tensor product = matmul(x, in[1]);
        return {copies_operand(program_, s, 0) ? clone(product) : product};
      }
      case Op::Abs: return {abs(x)};
      case Op::Sin: return {sin(x)};
      case Op::Exp: return {exp(x)};
      case Op::Sqrt: return {sqrt(x)};
      case Op::Relu: return {relu(x)};
      case Op::Gelu: return {gelu(x)};
      case Op::Clone: return {clone(x)};
      case Op::Transpose: return {transpose(x)};
      case Op::Sum: return {sum(x)};
      case Op::Mean: return {mean(x)};
      case Op::Reshape: return {reshape(x, shape)};
      case Op::Slice: return {slice(x, range().dim, range().start, range().end)};
      case Op::Cat: return {cat(in, range().dim)};
      case Op::Split: {
        const int dim = range().dim;
        return split(x, dim, {shape[dim], x.shape()[dim] - shape[dim]});
      }
      case Op::Detach: return {x.detach()};
      default: throw std::logic_error("the impl backend lacks an op");
    }
  }

  Tensors run(const Statement& s, int index, const std::vector<Data>& data) {
    if (s.op == Op::Tensor) {
      const Tensor x = create(data[0]);
      x.set_requires_grad(s.options.requires_grad);
      return {x};
    }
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
  ImplLayers factories_;
  kernels::Device& device_;
  mutable HostMirror mirror_;
  std::shared_ptr<impl::MemoryTracker> tracker_ = std::make_shared<impl::MemoryTracker>();
  impl::ScopedTracking tracking_{tracker_};
  Tensors tensors_;
  std::vector<Layer> layers_;
  int newest_tensor_ = -1;
  int newest_layer_ = -1;
};

}  // namespace

harness::Backend impl_backend(ImplLayers layers, Place place) {
  return [layers, place](const harness::Program& program, harness::Witness* witness) {
    return std::make_unique<ImplSession>(program, witness, layers, device_at(place));
  };
}

}  // namespace gradsmith::subjects
