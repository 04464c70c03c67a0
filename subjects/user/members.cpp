// The probe's first part: the parameters and buffers of the layer and of its reference.
#include <algorithm>
#include <cctype>

#include "gradsmith/harness/program/text.h"
#include "gradsmith/user/probe.h"

namespace gradsmith::user {
namespace {

using harness::BlackBox;
using harness::InputError;
using oracles::Named;

// For a name in a program, or a part of a signature.
std::string as_word(std::string name) {
  std::ranges::replace_if(
      name, [](unsigned char c) { return c > 127 || (std::isalnum(c) == 0 && c != '.'); }, '_');
  return name;
}

std::string listed(const std::vector<Named>& members) {
  std::string text;
  for (const Named& each : members)
    text += c10::str(text.empty() ? "" : ", ", each.name, " ", each.tensor.sizes());
  return text.empty() ? "none" : text;
}

bool is_trainable(const Named& parameter) { return parameter.tensor.requires_grad(); }

// Wrappers, such as torch.compile's, put a prefix before every name.
const Named* counterpart(const Named& member, size_t position, const std::vector<Named>& others) {
  const auto last_part = [](const std::string& name) { return name.substr(name.rfind('.') + 1); };
  const auto named = std::ranges::find(others, member.name, &Named::name);
  const Named* other = named != others.end()      ? &*named
                       : position < others.size() ? &others[position]
                                                  : nullptr;
  const bool fits = other != nullptr && last_part(other->name) == last_part(member.name) &&
                    other->tensor.sizes() == member.tensor.sizes();
  return fits ? other : nullptr;
}

}  // namespace

std::unique_ptr<oracles::Module> Probe::construct(Side side) {
  const std::string factory =
      side == Side::Subject ? "the layer's factory" : "the reference's factory";
  std::unique_ptr<oracles::Module> first;
  std::unique_ptr<oracles::Module> second;
  try {
    first = workshop_.construct(side);
    second = workshop_.construct(side);
  } catch (const std::exception&) {
    throw InputError(factory + " raised: " + workshop_.current_refusal().what());
  }
  const std::vector<Named> others = second->parameters();
  for (const Named& parameter : first->parameters()) {
    const auto is_it = [&](const Named& other) {
      return other.tensor.is_alias_of(parameter.tensor);
    };
    if (is_trainable(parameter) && std::ranges::any_of(others, is_it)) {
      throw InputError(factory + " must make a new layer each time, but two share " +
                       parameter.name);
    }
  }
  return first;
}

void Probe::find_members() {
  const auto subject = construct(Side::Subject);
  signature_.type = box_->type = as_word(subject->type());
  const auto add_buffer = [&](const Named& each) {
    box_->buffers.push_back({each.name, each.name});
  };
  Tensors noise;
  for (const Named& each : subject->parameters()) {
    if (!is_trainable(each)) {
      add_buffer(each);
      continue;
    }
    const harness::DType dtype = oracles::dtype_of(each.tensor);
    if (dtype == harness::DType::Other) {
      throw InputError(c10::str("the parameter ", each.name, " is trainable and has the dtype ",
                                each.tensor.scalar_type(),
                                "; f32, bf16, f16 and f64 can be checked"));
    }
    box_->parameters.push_back({each.name, each.name, dtype, !each.tensor.any().item<bool>()});
    signature_.parameters.push_back({as_word(each.name), each.tensor.sizes().vec()});
    noise.push_back(
        oracles::create(harness::normal_data({each.tensor.sizes().vec()}, 0,
                                             harness::kFirstParameterStream + noise.size()),
                        layer_.device));
  }
  std::ranges::for_each(subject->buffers(), add_buffer);
  for (const std::string& name : subject->unset_buffers()) {
    box_->buffers.push_back(
        {.name = name, .name_in_reference = box_->has_reference ? "" : name, .starts_unset = true});
  }
  if (box_->has_reference) match_reference(*subject);
  state_ = workshop_.initial_state(noise);
}

void Probe::match_reference(const oracles::Module& subject) {
  const auto reference = construct(Side::Reference);
  const auto split = [](const oracles::Module& module) {
    std::vector<Named> trainable;
    std::vector<Named> rest;
    for (const Named& each : module.parameters())
      (is_trainable(each) ? trainable : rest).push_back(each);
    std::ranges::copy(module.buffers(), std::back_inserter(rest));
    return std::pair(trainable, rest);
  };
  const auto [parameters, buffers] = split(subject);
  const auto [its_parameters, its_buffers] = split(*reference);
  bool matches = parameters.size() == its_parameters.size();
  for (size_t i = 0; matches && i < parameters.size(); ++i) {
    const Named* other = counterpart(parameters[i], i, its_parameters);
    matches = other != nullptr && other->tensor.scalar_type() == parameters[i].tensor.scalar_type();
    if (matches) box_->parameters[i].name_in_reference = other->name;
  }
  if (!matches) {
    throw InputError(
        "the reference's trainable parameters must match the layer's in name, shape and dtype. "
        "The layer has " +
        listed(parameters) + "; the reference has " + listed(its_parameters));
  }
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Named* other = counterpart(buffers[i], i, its_buffers);
    box_->buffers[i].name_in_reference = other != nullptr ? other->name : "";
  }
  const std::vector<std::string> its_unset = reference->unset_buffers();
  for (size_t i = buffers.size(); i < box_->buffers.size(); ++i) {
    BlackBox::Member& buffer = box_->buffers[i];
    auto other = std::ranges::find(its_unset, buffer.name);
    if (other == its_unset.end()) {
      other = std::ranges::find_if(its_unset, [&](const std::string& name) {
        return name.ends_with("." + buffer.name) || buffer.name.ends_with("." + name);
      });
    }
    if (other != its_unset.end()) buffer.name_in_reference = *other;
  }
}

}  // namespace gradsmith::user
