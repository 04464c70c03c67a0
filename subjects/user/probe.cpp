#include "gradsmith/user/probe.h"

#include <ATen/ops/rand.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "gradsmith/harness/program/text.h"
#include "gradsmith/oracles/black_box/session.h"

namespace gradsmith::user {
namespace {

using harness::BlackBox;
using harness::DType;
using harness::InputError;
using oracles::Tensors;

harness::Traits read_traits(const std::vector<std::string>& names) {
  using harness::Traits;
  constexpr std::array<std::pair<std::string_view, bool Traits::*>, 4> kTraits{
      {{"inplace", &Traits::inplace},
       {"once_differentiable", &Traits::once_differentiable},
       {"one_node", &Traits::one_node},
       {"persistent_state", &Traits::persistent_state}}};
  Traits traits;
  for (const std::string& name : names) {
    const auto* known =
        std::ranges::find_if(kTraits, [&](const auto& each) { return each.first == name; });
    if (known == kTraits.end()) {
      throw InputError(
          "there is no trait '" + name +
          "'; the traits are inplace, once_differentiable, one_node and persistent_state");
    }
    traits.*known->second = true;
  }
  return traits;
}

std::vector<float> numbers(const at::Tensor& x) {
  return x.defined() && !oracles::is_emptied(x) ? oracles::view_of(x).read() : std::vector<float>();
}

template <class Predicate>
bool any_value(const Tensors& tensors, Predicate predicate) {
  return std::ranges::any_of(
      tensors, [&](const at::Tensor& x) { return std::ranges::any_of(numbers(x), predicate); });
}

// The largest difference between two results, relative to the first's largest magnitude.
double gap(const Tensors& first, const Tensors& second) {
  double largest = 0;
  for (size_t i = 0; i < std::min(first.size(), second.size()); ++i) {
    const std::vector<float> a = numbers(first[i]);
    const std::vector<float> b = numbers(second[i]);
    double magnitude = 1e-30;
    double difference = 0;
    for (size_t k = 0; k < std::min(a.size(), b.size()); ++k) {
      if (!std::isfinite(a[k]) || !std::isfinite(b[k])) continue;
      magnitude = std::max<double>(magnitude, std::fabs(a[k]));
      difference = std::max<double>(difference, std::fabs(a[k] - b[k]));
    }
    largest = std::max(largest, difference / magnitude);
  }
  return largest;
}

// Too many distinct values to be so by chance.
bool was_rounded_to_bf16(const at::Tensor& x) {
  const std::vector<float> values = numbers(x);
  return std::ranges::all_of(values,
                             [](float v) { return std::bit_cast<uint32_t>(v) << 16 == 0; }) &&
         std::set(values.begin(), values.end()).size() > 8;
}

}  // namespace

Probe::Probe(const oracles::UserLayer& layer)
    : layer_(layer), box_(std::make_shared<BlackBox>()), workshop_(layer, box_) {
  box_->traits = read_traits(layer.traits);
  box_->has_reference = static_cast<bool>(layer.make_reference);
  signature_.black_box = box_;
}

std::optional<oracles::Trial> Probe::attempt(Side side, const Tensors& values, uint64_t seed) {
  try {
    return Trial(workshop_, side, state_, values, seed);
  } catch (const std::exception&) {
    refusal_ = workshop_.current_refusal().what();
    return std::nullopt;
  }
}

std::optional<Tensors> Probe::gradients(const Trial& trial, int only_output, int64_t seed) {
  Tensors cotangents(trial.outputs.size());
  for (int i = 0; i < std::ssize(cotangents); ++i) {
    const at::Tensor& y = trial.outputs[i];
    if (!y.requires_grad() || (only_output >= 0 && i != only_output)) continue;
    const auto data =
        harness::normal_data({y.sizes().vec()}, seed, harness::kFirstCotangentStream + i);
    cotangents[i] = oracles::create(data, layer_.device).to(y.scalar_type());
  }
  try {
    return trial.gradients(cotangents);
  } catch (const std::exception&) {
    refusal_ = workshop_.current_refusal().what();
    return std::nullopt;
  }
}

std::optional<Tensors> Probe::outputs_on(const Tensors& values) {
  std::optional<Trial> trial = attempt(Side::Subject, values);
  if (!trial || (subject_has_backward_ && !gradients(*trial))) return std::nullopt;
  if (box_->has_reference) trial = attempt(Side::Reference, values);
  return trial ? std::optional(trial->outputs) : std::nullopt;
}

Tensors Probe::values(int64_t batch, int64_t seed) const {
  Tensors tensors;
  for (const BlackBox::Input& input : box_->inputs) {
    const size_t i = tensors.size();
    tensors.push_back(
        input.given ? workshop_.example(i, batch, 0)
                    : oracles::create(harness::normal_data({input.shape_for(batch), input.dtype},
                                                           seed, 100 + i),
                                      layer_.device));
  }
  return tensors;
}

void Probe::refuse(Side side, const std::string& what) const {
  std::string inputs;
  for (const at::Tensor& x : values(box_->batch)) {
    inputs += c10::str(inputs.empty() ? "" : ", ", x.sizes(), " ", x.scalar_type());
  }
  throw InputError(c10::str(side == Side::Subject ? "the layer's " : "the reference's ", what,
                            " raised on the inputs ", inputs, ": ", refusal_));
}

void Probe::find_inputs() {
  if (layer_.inputs.empty()) throw InputError("inputs has no shape or example tensor");
  // A shape stands for a tensor of the parameters' dtype, if they agree.
  DType dtype = box_->parameters.empty() ? DType::F32 : box_->parameters[0].dtype;
  if (std::ranges::count(box_->parameters, dtype, &BlackBox::Member::dtype) <
      std::ssize(box_->parameters)) {
    dtype = DType::F32;
  }
  for (const auto& [shape, example] : layer_.inputs) {
    if (std::ranges::any_of(shape, [](int64_t size) { return size <= 0; }) ||
        harness::element_count(shape) > harness::limits::kTensorElements) {
      throw InputError(c10::str("the input shape ", harness::to_text(shape),
                                " must have from 1 to ", harness::limits::kTensorElements,
                                " elements"));
    }
    const DType own = example.defined() ? oracles::dtype_of(example) : dtype;
    box_->inputs.push_back({.shape = shape,
                            .dtype = own,
                            .given = example.defined(),
                            .constant = own == DType::Other});
    signature_.input_features.push_back(0);
  }
  const auto first =
      std::ranges::find_if(box_->inputs, [](const auto& input) { return !input.shape.empty(); });
  if (first != box_->inputs.end()) box_->batch = first->shape[0];
  // A guess, in case the first call crashes.
  const harness::Shape& shape = box_->inputs[0].shape;
  box_->outputs = {{shape, harness::Shape(shape.size())}};
  signature_.outputs = {{}};
}

void Probe::find_outputs() {
  // Some layers refuse an input that requires grad.
  std::vector<size_t> optional;
  for (size_t i = 0; i < box_->inputs.size(); ++i) {
    const at::Tensor& example = layer_.inputs[i].example;
    if (example.defined() && !example.requires_grad() && !box_->inputs[i].constant)
      optional.push_back(i);
  }
  const Tensors examples = values(box_->batch);
  if (!attempt(Side::Subject, examples)) {
    for (const size_t i : optional) box_->inputs[i].constant = true;
    if (!attempt(Side::Subject, examples)) refuse(Side::Subject, "forward");
    for (const size_t i : optional) {
      box_->inputs[i].constant = false;
      box_->inputs[i].constant = !attempt(Side::Subject, examples);
    }
  }
  const std::optional<Trial> trial = attempt(workshop_.oracle_side(), examples);
  if (!trial) refuse(workshop_.oracle_side(), "forward");
  if (trial->outputs.empty())
    throw InputError("the layer returns no tensor, so there is nothing to differentiate");
  box_->outputs.clear();
  signature_.outputs.clear();
  // Until more is known, everything depends on everything.
  harness::LayerSignature::Output all{.inputs = std::vector<size_t>(box_->inputs.size()),
                                      .parameters = std::vector<size_t>(box_->parameters.size())};
  std::iota(all.inputs.begin(), all.inputs.end(), 0);
  std::iota(all.parameters.begin(), all.parameters.end(), 0);
  for (const at::Tensor& y : trial->outputs) {
    if (y.is_complex() || y.layout() != at::kStrided || y.is_nested()) {
      throw InputError(
          "the layer returns a complex, sparse or nested tensor, which cannot be checked");
    }
    box_->outputs.push_back({y.sizes().vec(), harness::Shape(y.dim()), oracles::dtype_of(y)});
    for (size_t other = 0; other < trial->outputs.size(); ++other)
      box_->outputs.back().ties.push_back({other});
    signature_.outputs.push_back(y.requires_grad() ? all : harness::LayerSignature::Output());
  }
  // Masked logits.
  box_->is_finite = !any_value(trial->outputs, [](float x) { return x < -harness::kWild; });
  // A reference that works in place leaves the layer no choice.
  for (size_t i = 0; box_->has_reference && i < examples.size(); ++i) {
    if (gap({examples[i]}, {trial->inputs[i]}) > 0) box_->traits.inplace = true;
  }
}

void Probe::free_inputs() {
  const Tensors examples = values(box_->batch);
  const std::optional<Trial> trial = attempt(Side::Subject, examples);
  const std::optional<Tensors> found = trial ? gradients(*trial) : std::nullopt;
  // With a reference, a backward that always raises is a finding.
  subject_has_backward_ = found.has_value();
  if (!found && !box_->has_reference) refuse(Side::Subject, "backward");
  for (size_t i = 0; i < box_->inputs.size(); ++i) {
    BlackBox::Input& input = box_->inputs[i];
    if (!input.given || input.constant) continue;
    if (found && i > 0 && !(*found)[i].defined() && !layer_.inputs[i].example.requires_grad()) {
      input.constant = true;
      box_->caveats.push_back(c10::str("Input ", i,
                                       " gets no gradient, so it keeps its example's values; "
                                       "to insist on one, give an example that requires grad."));
      continue;
    }
    input.given = false;
    const std::optional<Tensors> outputs = outputs_on(values(box_->batch));
    input.given =
        !outputs || outputs->size() != box_->outputs.size() || any_value(*outputs, [&](float x) {
          return box_->is_finite ? !std::isfinite(x) : std::isnan(x);
        });
    if (input.given) {
      box_->caveats.push_back(
          c10::str("Input ", i, " keeps its example's values, as the layer fails on others."));
    }
  }
}

void Probe::find_precision() {
  const auto coarsen = [&](DType dtype) {
    const harness::Precision own = harness::precision_of(dtype);
    if (own.relative > box_->precision.relative) box_->precision = own;
  };
  for (const auto& each : box_->inputs) coarsen(each.dtype);
  for (const auto& each : box_->outputs) coarsen(each.dtype);
  for (const auto& each : box_->parameters) coarsen(each.dtype);
  // As under autocast, with f32 on the outside.
  const std::optional<Trial> trial = attempt(Side::Subject, values(box_->batch));
  const std::optional<Tensors> found = trial ? gradients(*trial) : std::nullopt;
  if (found && std::ranges::any_of(*found, was_rounded_to_bf16)) coarsen(DType::BF16);
  if (!layer_.tolerance) return;
  const double tolerance = *layer_.tolerance;
  if (!(tolerance > 0 && tolerance < 1)) throw InputError("tolerance must lie between 0 and 1");
  box_->precision.relative = tolerance;
  box_->precision.floor = std::max(std::min(tolerance, box_->precision.floor), tolerance / 8);
}

void Probe::find_randomness() {
  const Tensors inputs = values(box_->batch);
  const auto draw = [&] { return at::rand({4}, layer_.device); };
  workshop_.seed(1);
  const at::Tensor first_draw = draw();
  struct Run {
    Tensors outputs;
    Tensors gradients;
  };
  const auto run = [&](uint64_t forward_seed, uint64_t backward_seed) {
    const std::optional<Trial> trial = attempt(Side::Subject, inputs, forward_seed);
    if (!trial) return Run();
    if (forward_seed == 1 && !draw().equal(first_draw)) box_->is_random = true;
    Run result;
    for (const at::Tensor& y : trial->outputs)
      result.outputs.push_back(oracles::is_emptied(y) ? at::Tensor() : y.detach().clone());
    workshop_.seed(backward_seed);
    result.gradients = gradients(*trial).value_or(Tensors());
    return result;
  };
  for (const bool training : {false, true}) {
    state_.training = training;
    const Run usual = run(1, 1);
    const Run other_backward = run(1, 2);
    if (gap(usual.outputs, other_backward.outputs) > box_->precision.relative) {
      throw InputError(
          "two new layers give different outputs for the same inputs and seed; only the "
          "generators of torch, random and numpy.random are seeded");
    }
    if (gap(usual.outputs, run(2, 1).outputs) > 0) box_->is_random = true;
    // Stochastic rounding moves a gradient a little. A mask that is drawn anew moves it a lot, and
    // is a fault.
    constexpr double kRoundingAtMost = 0.2;
    const double noise = gap(usual.gradients, other_backward.gradients);
    if (noise > 0) box_->is_random = true;
    // It does not cancel where two calls' gradients do.
    if (noise < kRoundingAtMost) box_->precision.shake = std::max(box_->precision.shake, noise);
    if (noise > box_->precision.relative / 4 && noise < kRoundingAtMost && !layer_.tolerance) {
      box_->precision.relative = 4 * noise;
      box_->caveats.push_back(c10::str("Backward draws random numbers, so values may be off by ",
                                       std::ceil(400 * noise), "%."));
    }
  }
  state_.training.reset();
}

void Probe::find_state() {
  const Side side = workshop_.oracle_side();
  const Tensors inputs = values(box_->batch);
  const std::optional<Trial> trial = attempt(side, inputs);
  if (!trial) return;
  box_->writes_parameters =
      box_->traits.inplace && gap(state_.parameters, trial->instance->parameters()) > 0;
  Tensors after_forward = trial->instance->buffers();
  for (at::Tensor& buffer : after_forward) {
    if (buffer.defined() && !oracles::is_emptied(buffer)) buffer = buffer.detach().clone();
  }
  const std::optional<Tensors> usual = gradients(*trial);
  // A fresh instance has the buffers of the call's moment, not those of the backward's.
  const oracles::State initial = state_;
  const Tensors after_backward = trial->instance->buffers();
  bool any_updated = false;
  for (size_t i = 0; i < after_backward.size(); ++i) {
    if (gap({after_forward[i]}, {after_backward[i]}) == 0) continue;
    any_updated = true;
    state_.buffers[i] = after_backward[i].detach();
  }
  const std::optional<Trial> later = any_updated ? attempt(side, inputs) : std::nullopt;
  box_->gradients_vary = usual && later && gap(*usual, gradients(*later).value_or(Tensors())) > 0 &&
                         gap(trial->outputs, later->outputs) == 0;
  state_ = initial;
  if (box_->gradients_vary && !box_->has_reference) {
    box_->caveats.emplace_back(
        "Backward reads buffers that backward updates, so the values of gradients need a "
        "reference.");
  }
}

void Probe::run(const harness::Publish& publish) {
  find_members();
  find_inputs();
  publish(signature_);
  for (const auto stage : {&Probe::find_outputs, &Probe::refuse_outside_tensors,
                           &Probe::free_inputs, &Probe::find_precision, &Probe::find_links,
                           &Probe::find_ties, &Probe::find_state, &Probe::find_randomness}) {
    (this->*stage)();
    publish(signature_);
  }
  // A guess, in case another batch crashes.
  harness::LayerSignature guess = signature_;
  const auto varied = std::make_shared<BlackBox>(*box_);
  for (BlackBox::Input& input : varied->inputs)
    input.batched = !input.shape.empty() && input.shape[0] == box_->batch;
  for (BlackBox::Output& output : varied->outputs) {
    if (output.base.empty() || output.base[0] != box_->batch) continue;
    output.base[0] = 0;
    output.slope[0] = 1;
  }
  guess.black_box = varied;
  publish(guess);
  find_batch();
  if (!box_->has_reference) {
    box_->caveats.emplace_back(
        "With no reference, the layer is compared with fresh instances of itself. That cannot show "
        "a "
        "formula that is always wrong or a wrong second derivative, nor judge buffers or state in "
        "plain attributes.");
  }
  if (!layer_.device.is_cpu()) {
    box_->caveats.emplace_back(
        "Memory on a GPU is followed only through LibTorch's caching allocator, and not under a "
        "profiler. That code has never run on a GPU.");
  }
  publish(signature_);
  find_scaling();
  // With no reference, a call that raises on a fresh instance too is no finding anyway.
  if (box_->has_reference) find_batch_limit();
  publish(signature_);
}

}  // namespace gradsmith::user
