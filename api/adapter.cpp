#include "gradsmith/api/adapter.h"

#include <cmath>
#include <sstream>

#include "gradsmith/harness/program/text.h"

namespace gradsmith::detail {
namespace {

using oracles::Named;

std::vector<Named> listed(const torch::OrderedDict<std::string, at::Tensor>& members) {
  std::vector<Named> named;
  for (const auto& member : members) {
    const auto is_it = [&](const Named& earlier) { return earlier.tensor.is_same(member.value()); };
    if (std::ranges::none_of(named, is_it)) named.push_back({member.key(), member.value()});
  }
  return named;
}

class CppModule final : public oracles::Module {
 public:
  CppModule(Instance instance, std::string name)
      : instance_(std::move(instance)), name_(std::move(name)) {}

  Tensors forward(const Tensors& inputs) override { return instance_.forward(inputs); }
  std::vector<Named> parameters() const override {
    return instance_.module ? listed(instance_.module->named_parameters()) : std::vector<Named>();
  }
  std::vector<Named> buffers() const override {
    return instance_.module ? listed(instance_.module->named_buffers()) : std::vector<Named>();
  }
  void train(bool flag) override {
    if (instance_.module) instance_.module->train(flag);
  }
  std::string type() const override {
    if (!name_.empty() || !instance_.module) return name_.empty() ? "function" : name_;
    const std::string full = instance_.module->name().substr(0, instance_.module->name().find('<'));
    return full.substr(full.rfind(':') + 1);
  }

 private:
  Instance instance_;
  std::string name_;
};

constexpr const char* kWrapper = R"(
using Tensors = std::vector<torch::Tensor>;

template <class Value>
void flatten(const Value& value, Tensors& tensors) {
  if constexpr (std::is_convertible_v<Value, torch::Tensor>) {
    if (value.defined()) tensors.push_back(value);
  } else if constexpr (requires { std::tuple_size<Value>::value; }) {
    std::apply([&](const auto&... each) { (flatten(each, tensors), ...); }, value);
  } else if constexpr (requires { value.begin(); }) {
    for (const auto& each : value) flatten(each, tensors);
  } else if constexpr (requires { value.has_value(); }) {
    if (value) flatten(*value, tensors);
  }
}

struct CheckedLayer {
  std::shared_ptr<torch::nn::Module> module = std::make_shared<torch::nn::Module>();
  std::function<void(Tensors, Tensors&)> forward;
};

Tensors call_layer(const CheckedLayer& layer, const Tensors& inputs) {
  Tensors outputs;
  layer.forward(inputs, outputs);
  return outputs;
}
)";

std::string maker(const char* name, const std::string& source, bool is_module, size_t inputs) {
  std::string arguments;
  for (size_t i = 0; i < inputs; ++i) arguments += c10::str(i > 0 ? ", " : "", "in[", i, "]");
  const std::string call = c10::str("[made](Tensors in, Tensors& out) mutable { flatten(made",
                                    is_module ? "->forward(" : "(", arguments, "), out); }");
  return c10::str("\nCheckedLayer ", name,
                  "() {\n  auto made = ", source.empty() ? "WRITE_THE_EXPRESSION_HERE" : source,
                  ";\n  return {",
                  is_module ? "{std::make_shared<decltype(made)>(made), &*made}, " : ".forward = ",
                  call, "};\n}\n");
}

std::string literal(const at::Tensor& x) {
  std::ostringstream text;
  text.precision(17);
  text << "torch::tensor(std::vector<double>{";
  const at::Tensor values = x.detach().to(at::kCPU, at::kDouble).contiguous();
  for (const double value : std::span(values.const_data_ptr<double>(), values.numel())) {
    if (std::isfinite(value)) {
      text << value << ", ";
    } else {
      text << (std::isnan(value) ? "NAN" : value < 0 ? "-INFINITY" : "INFINITY") << ", ";
    }
  }
  text << "}, torch::kDouble).reshape({" << c10::Join(", ", x.sizes()) << "}).to(torch::Device(\""
       << x.device() << "\"), torch::ScalarType::" << x.scalar_type() << ")";
  return text.str();
}

}  // namespace

oracles::UserLayer Access::layer(const Check& what, const std::string& name) {
  const auto adapt = [&](const Factory& factory) -> oracles::UserLayer::Factory {
    if (!factory.make_) return {};
    return [make = factory.make_, name](at::Device device) {
      Instance instance = make();
      if (instance.module && !device.is_cpu()) instance.module->to(device);
      return std::make_unique<CppModule>(std::move(instance), name);
    };
  };
  if (!what.layer.make_) throw harness::InputError("the check has no layer");
  oracles::UserLayer user{adapt(what.layer),   adapt(what.reference), {},         what.traits,
                          what.batch_multiple, what.tolerance,        what.device};
  for (const Input& input : what.inputs) user.inputs.push_back({input.shape_, input.example_});
  return user;
}

harness::ReproSource Access::source(const Check& what) {
  return {harness::Language::Cpp, [what](const std::vector<size_t>& examples) {
            std::string text = what.header.empty() ? "\n// Include the layer's header here.\n"
                                                   : c10::str("\n#include \"", what.header, "\"\n");
            text += kWrapper;
            text +=
                maker("make_layer", what.layer.source_, what.layer.is_module_, what.inputs.size());
            if (what.reference.make_) {
              text += maker("make_reference", what.reference.source_, what.reference.is_module_,
                            what.inputs.size());
            }
            for (const size_t i : examples) {
              text += c10::str("\nconst torch::Tensor example_", i, " = ",
                               literal(what.inputs[i].example_), ";\n");
            }
            return text;
          }};
}

}  // namespace gradsmith::detail
