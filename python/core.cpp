// gradsmith._core: hands Python's layers to the harness. The harness runs without the GIL, as
// LibTorch's engine demands, and takes it for each step into Python.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <torch/csrc/autograd/python_variable.h>

#include "gradsmith/cli/command.h"
#include "gradsmith/harness/program/text.h"
#include "gradsmith/subjects/registry.h"
#include "gradsmith/user/check.h"

namespace gradsmith::python {
namespace {

namespace py = pybind11;
using oracles::Named;
using oracles::Tensors;

// May be copied and dropped without the GIL.
using Shared = std::shared_ptr<py::object>;
Shared share(py::object object) {
  return {new py::object(std::move(object)), [](const py::object* held) {
            const py::gil_scoped_acquire gil;
            delete held;
          }};
}

py::object host_function(const char* name) {
  return py::module_::import("gradsmith._host").attr(name);
}

// An exception of Python's would pin its frames' tensors, and need the GIL to be read.
std::string describe(const py::error_already_set& error) {
  if (error.matches(PyExc_KeyboardInterrupt)) throw harness::Interrupted();
  return host_function("describe")(error.value(), error.trace() ? error.trace() : py::none())
      .cast<std::string>();
}

template <class Action>
auto in_python(const Action& action) {
  const py::gil_scoped_acquire gil;
  try {
    return action();
  } catch (const py::error_already_set& error) {
    throw std::runtime_error(describe(error));
  }
}

py::list wrap(const Tensors& tensors) {
  py::list list;
  for (const at::Tensor& x : tensors)
    list.append(py::reinterpret_steal<py::object>(THPVariable_Wrap(x)));
  return list;
}

Tensors unwrap(const py::object& list) {
  Tensors tensors;
  for (const py::handle x : list) tensors.push_back(THPVariable_Unpack(x.ptr()));
  return tensors;
}

std::vector<Named> unwrap_named(const py::object& pairs) {
  std::vector<Named> named;
  for (const py::handle pair : pairs) {
    const auto both = py::reinterpret_borrow<py::tuple>(pair);
    named.push_back({both[0].cast<std::string>(), THPVariable_Unpack(both[1].ptr())});
  }
  return named;
}

// Over a gradsmith._layer.Instance.
class PythonModule final : public oracles::Module {
 public:
  explicit PythonModule(py::object instance) : instance_(share(std::move(instance))) {}
  const py::object& instance() const { return *instance_; }

  Tensors forward(const Tensors& inputs) override {
    return in_python([&] { return unwrap(instance_->attr("forward")(wrap(inputs))); });
  }
  std::vector<Named> parameters() const override {
    return in_python([&] { return unwrap_named(instance_->attr("parameters")()); });
  }
  std::vector<Named> buffers() const override {
    return in_python([&] { return unwrap_named(instance_->attr("buffers")()); });
  }
  std::vector<std::string> unset_buffers() const override {
    return in_python(
        [&] { return instance_->attr("unset_buffers")().cast<std::vector<std::string>>(); });
  }
  void set_buffer(const std::string& name, const at::Tensor& value) override {
    in_python([&] { instance_->attr("set_buffer")(name, wrap({value})[0]); });
  }
  void train(bool flag) override {
    in_python([&] { instance_->attr("train")(flag); });
  }
  std::string type() const override {
    return in_python([&] { return instance_->attr("type_name")().cast<std::string>(); });
  }

 private:
  Shared instance_;
};

// Over a gradsmith._compiler.Regions.
class PythonCompiler final : public oracles::Compiler {
 public:
  explicit PythonCompiler(py::object regions) : regions_(share(std::move(regions))) {}

  Tensors call(const std::string& source, const Tensors& inputs) override {
    return in_python([&] { return unwrap(regions_->attr("call")(source, wrap(inputs))); });
  }
  int64_t graphs_compiled() const override {
    return in_python([&] { return regions_->attr("graphs_compiled")().cast<int64_t>(); });
  }

 private:
  Shared regions_;
};

class PythonHost final : public oracles::Host {
 public:
  void seed(uint64_t seed) const override {
    in_python([&] { (*seed_)(seed); });
  }
  // With the collector off, all that a program makes is in the youngest generation.
  void collect_garbage(bool everything) const override {
    in_python([&] { (*collect_)(everything ? 1 : 0); });
  }
  std::vector<Named> held(const std::vector<const oracles::Module*>& modules,
                          const Tensors& roots) const override {
    return in_python([&] {
      py::list layers;
      for (const auto* module : modules)
        layers.append(static_cast<const PythonModule*>(module)->instance().attr("layer"));
      return unwrap_named(
          py::module_::import("gradsmith._holders").attr("held")(layers, wrap(roots)));
    });
  }
  // The engine leaves the error of a Python backward pending on the thread.
  std::string describe(const std::exception& error) const override {
    const py::gil_scoped_acquire gil;
    return PyErr_Occurred() != nullptr ? python::describe(py::error_already_set()) : error.what();
  }

 private:
  Shared seed_ = share(host_function("seed"));
  Shared collect_ = share(py::module_::import("gc").attr("collect"));
};

oracles::UserLayer::Factory factory(const py::object& make) {
  if (make.is_none()) return {};
  return [make = share(make)](at::Device device) {
    return in_python([&] { return std::make_unique<PythonModule>((*make)(device.str())); });
  };
}

// From a gradsmith._layer.Layer.
oracles::UserLayer user_layer(const py::object& layer) {
  oracles::UserLayer user{
      .make = factory(layer.attr("make")),
      .make_reference = factory(layer.attr("make_reference")),
      .traits = layer.attr("traits").cast<std::vector<std::string>>(),
      .batch_multiple = layer.attr("batch_multiple").cast<std::optional<int64_t>>(),
      .tolerance = layer.attr("tolerance").cast<std::optional<double>>(),
      .device = at::Device(layer.attr("device").cast<std::string>()),
      .host = std::make_shared<PythonHost>()};
  const py::object slots = layer.attr("slots");
  for (const py::handle slot : slots) {
    const py::object example = slot.attr("example");
    user.inputs.push_back({slot.attr("shape").cast<harness::Shape>(),
                           example.is_none() ? at::Tensor() : THPVariable_Unpack(example.ptr())});
  }
  return user;
}

// From a gradsmith._compiler.Compiler.
oracles::UserLayer compiling_layer(const py::object& compiler) {
  return {.host = std::make_shared<PythonHost>(), .make_compiler = [compiler = share(compiler)] {
            return in_python(
                [&] { return std::make_unique<PythonCompiler>(compiler->attr("new_regions")()); });
          }};
}

harness::ReproSource source_of(const py::object& layer) {
  return {harness::Language::Python, [layer = share(layer)](const std::vector<size_t>& examples) {
            // An interrupt here must not cost the finding.
            const py::gil_scoped_acquire gil;
            try {
              return layer->attr("preamble")(examples).cast<std::string>();
            } catch (const py::error_already_set& error) {
              if (!error.matches(PyExc_KeyboardInterrupt)) throw;
              PyErr_SetInterrupt();
              return std::string("raise NotImplementedError('interrupted')\n");
            }
          }};
}

py::tuple check(const py::object& layer, double seconds, std::optional<int64_t> runs, int64_t seed,
                std::optional<std::filesystem::path> known_issues,
                std::optional<std::filesystem::path> corpus) {
  const oracles::UserLayer user = user_layer(layer);
  harness::ReproSource source = source_of(layer);
  harness::Report report;
  try {
    const py::gil_scoped_release released;
    report = user::check(user, std::move(source),
                         {seconds, runs, seed, std::move(known_issues), std::move(corpus)});
  } catch (const harness::Interrupted&) {
    report.interrupted = true;
  }
  return py::make_tuple(to_json(report), py::bytes(to_text(report)));
}

// For benchmarks: ends at the first finding of a kind, or of any if that is empty. Returns the
// kind, the seconds of triage and the length of each finding.
auto race(const py::object& layer, double seconds, int64_t seed, const std::string& kind,
          bool is_guided) {
  const oracles::UserLayer user = user_layer(layer);
  harness::ReproSource source = source_of(layer);
  const py::gil_scoped_release released;
  const auto is_done = [&](const harness::Report& report) {
    return std::ranges::any_of(report.findings, [&](const harness::ReportedFinding& found) {
      return kind.empty() || to_text(found.finding.kind) == kind;
    });
  };
  const harness::Report report =
      user::check(user, std::move(source),
                  {.seconds = seconds, .seed = seed, .is_guided = is_guided, .is_done = is_done});
  std::vector<std::tuple<std::string_view, double, int>> findings;
  for (const harness::ReportedFinding& found : report.findings) {
    findings.emplace_back(to_text(found.finding.kind), found.triage_seconds, found.program.size());
  }
  return findings;
}

int run_command(const std::vector<std::string>& arguments, const py::function& load,
                const std::string& interpreter) {
  const cli::Loader loader = [&](const std::string& name) -> std::optional<harness::Subject> {
    const py::gil_scoped_acquire gil;
    const py::object layer = load(py::bytes(name));
    if (py::isinstance<py::str>(layer)) throw harness::InputError(layer.cast<std::string>());
    if (layer.is_none()) return std::nullopt;
    const auto fork = [] { return in_python([] { return host_function("fork")().cast<int>(); }); };
    if (!py::hasattr(layer, "new_regions"))
      return user::to_open_apart(name, user_layer(layer), source_of(layer), fork);
    return user::compiler_subject(name, compiling_layer(layer), source_of(layer), fork);
  };
  std::vector<const char*> argv{"gradsmith"};
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  const py::gil_scoped_release released;
  return cli::run_command(static_cast<int>(argv.size()), argv.data(), subjects::built_in(), loader,
                          interpreter);
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own parameter.
PYBIND11_MODULE(_core, module) {
  py::register_local_exception<harness::InputError>(module, "InputError");
  module.def("check", &check);
  module.def("race", &race);
  module.def("run_command", &run_command);
}

}  // namespace gradsmith::python
