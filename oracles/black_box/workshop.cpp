#include "gradsmith/oracles/black_box/workshop.h"

#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "gradsmith/oracles/black_box/allocations.h"
#include "gradsmith/oracles/errors.h"

namespace gradsmith::oracles {
namespace {

using harness::BlackBox;

const std::string& name_of(const BlackBox::Member& member, Side side) {
  return side == Side::Subject ? member.name : member.name_in_reference;
}

Tensors in_order(const std::vector<BlackBox::Member>& members, const std::vector<Named>& found,
                 Side side) {
  Tensors tensors;
  tensors.reserve(members.size());
  for (const BlackBox::Member& member : members) {
    const auto named = std::ranges::find(found, name_of(member, side), &Named::name);
    tensors.push_back(named == found.end() ? at::Tensor() : named->tensor);
  }
  return tensors;
}

// A write would bump the version, which a cache may be keyed on.
void restore(const at::Tensor& x, const at::Tensor& value) {
  const bool is_same = value.is_floating_point() || value.layout() != at::kStrided
                           ? view_of(x).holds(view_of(value).read())
                           : x.equal(value);
  if (!is_same) x.copy_(value);
}

class LiveInstance final : public Instance {
 public:
  LiveInstance(const Workshop& workshop, Side side)
      : workshop_(workshop), side_(side), module_(workshop.construct(side)) {
    std::vector<Named> all = module_->parameters();
    parameters_ = in_order(workshop.box().parameters, all, side);
    TORCH_CHECK(std::ranges::all_of(parameters_, &at::Tensor::defined),
                "the factory makes layers with different parameters");
    const auto is_trainable = [&](const Named& each) {
      return std::ranges::any_of(parameters_,
                                 [&](const at::Tensor& p) { return p.is_same(each.tensor); });
    };
    std::erase_if(all, is_trainable);
    frozen_ = std::move(all);
  }

  Tensors forward(const Tensors& inputs, uint64_t seed) override {
    workshop_.seed(seed);
    return module_->forward(inputs);
  }
  const Tensors& parameters() const override { return parameters_; }
  // Looked up each time, as a layer may put another tensor under a buffer's name.
  Tensors buffers() const override {
    if (workshop_.box().buffers.empty()) return {};
    std::vector<Named> found = module_->buffers();
    found.insert(found.end(), frozen_.begin(), frozen_.end());
    return in_order(workshop_.box().buffers, found, side_);
  }
  void train(bool flag) override { module_->train(flag); }
  const Module* module() const override { return module_.get(); }

  void restore_buffers(const Tensors& values) {
    const Tensors held = buffers();
    for (size_t i = 0; i < held.size(); ++i) {
      const std::string& name = name_of(workshop_.box().buffers[i], side_);
      const at::Tensor& value = values[i];
      if (name.empty() || (value.defined() && is_emptied(value))) continue;
      if (!value.defined()) {
        if (held[i].defined()) module_->set_buffer(name, value);
      } else if (!held[i].defined()) {
        module_->set_buffer(name, value.clone());
      } else if (held[i].sizes() != value.sizes() || is_emptied(held[i])) {
        held[i].set_data(value.clone());
      } else {
        restore(held[i], value);
      }
    }
  }

 private:
  const Workshop& workshop_;
  Side side_;
  std::unique_ptr<Module> module_;
  Tensors parameters_;
  std::vector<Named> frozen_;
};

}  // namespace

Workshop::Workshop(UserLayer layer, std::shared_ptr<const BlackBox> box)
    : layer_(std::move(layer)), box_(std::move(box)) {}

std::unique_ptr<Module> Workshop::construct(Side side) const {
  seed(0);
  return side == Side::Subject ? layer_.make(layer_.device) : layer_.make_reference(layer_.device);
}

std::unique_ptr<Instance> Workshop::make(Side side, const State& state) const {
  auto instance = std::make_unique<LiveInstance>(*this, side);
  const at::NoGradGuard no_grad;
  for (size_t i = 0; i < state.parameters.size(); ++i) {
    instance->parameters()[i].copy_(state.parameters[i]);
  }
  instance->restore_buffers(state.buffers);
  if (!state.training) return instance;
  // `train` may derive something from the state, or change it, which the state already shows.
  instance->train(*state.training);
  for (size_t i = 0; i < state.parameters.size(); ++i) {
    restore(instance->parameters()[i], state.parameters[i]);
  }
  instance->restore_buffers(state.buffers);
  return instance;
}

State Workshop::initial_state(const Tensors& noise) const {
  if (!pristine_) {
    const Allocations zeroed(Allocations::Zeroed);
    const LiveInstance first(*this, Side::Subject);
    pristine_ = {first.parameters(), first.buffers()};
  }
  const at::NoGradGuard no_grad;
  State state = *pristine_;
  for (size_t i = 0; i < noise.size(); ++i) {
    at::Tensor& value = state.parameters[i];
    const at::ScalarType dtype = value.scalar_type();
    value =
        box_->parameters[i].starts_at_zero ? noise[i].div(10) : value.mul(noise[i].div(8).add_(1));
    value = value.to(dtype);
  }
  return state;
}

at::Tensor Workshop::example(size_t input, int64_t batch, int64_t first) const {
  const at::Tensor rows = layer_.inputs[input].example.detach().to(layer_.device);
  if (!box_->inputs[input].batched) return dense_copy(rows);
  return dense_copy(rows.index_select(
      0, at::arange(first, first + batch).remainder(rows.size(0)).to(layer_.device)));
}

void Workshop::seed(uint64_t seed) const {
  for (const at::Device device : {at::Device(at::kCPU), layer_.device}) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    generator.set_current_seed(seed);
    if (layer_.device.is_cpu()) break;
  }
  layer_.host->seed(seed);
}

harness::Raised Workshop::current_refusal() const {
  try {
    throw;
  } catch (const harness::Interrupted&) {
    throw;
  } catch (const harness::Raised& raised) {
    return raised;
  } catch (const c10::Error& error) {
    return classify(error.what_without_backtrace());
  } catch (const std::exception& error) {
    return classify(layer_.host->describe(error));
  }
}

}  // namespace gradsmith::oracles
