// Internal: a user's layer as Python or C++ hands it over.
#pragma once

#include <ATen/core/Tensor.h>

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gradsmith/harness/program/black_box.h"
#include "gradsmith/oracles/tensors.h"

namespace gradsmith::oracles {

struct Named {
  std::string name;
  at::Tensor tensor;
};

// One instance, with its arguments and results flattened to their tensors.
class Module {
 public:
  virtual ~Module() = default;
  virtual Tensors forward(const Tensors& inputs) = 0;
  virtual std::vector<Named> parameters() const = 0;
  virtual std::vector<Named> buffers() const = 0;
  // Only in Python can a buffer be without a tensor. An undefined value unsets it.
  virtual std::vector<std::string> unset_buffers() const { return {}; }
  virtual void set_buffer(const std::string& /*name*/, const at::Tensor& /*value*/) {}
  virtual void train(bool flag) = 0;
  virtual std::string type() const = 0;
};

// What the layer's language adds. As it stands, it is right for C++.
class Host {
 public:
  virtual ~Host() = default;
  // Generators other than LibTorch's.
  virtual void seed(uint64_t /*seed*/) const {}
  // `everything`: also what outlived the collection before.
  virtual void collect_garbage(bool /*everything*/) const {}
  // The tensors that these modules, and the graphs behind these roots, hold under a name.
  virtual std::vector<Named> held(const std::vector<const Module*>& /*modules*/,
                                  const Tensors& /*roots*/) const {
    return {};
  }
  // What went wrong. Throws harness::Interrupted if that is what it was.
  virtual std::string describe(const std::exception& error) const { return error.what(); }
};

// Lives for one program.
class Compiler {
 public:
  virtual ~Compiler() = default;
  // `source` is a region in Python. The same text is the same compiled function.
  virtual Tensors call(const std::string& source, const Tensors& inputs) = 0;
  virtual int64_t graphs_compiled() const = 0;
};

struct UserLayer {
  using Factory = std::function<std::unique_ptr<Module>(at::Device)>;
  struct Input {
    harness::Shape shape;
    at::Tensor example;  // may be undefined
  };

  Factory make;
  Factory make_reference;  // may be empty

  std::vector<Input> inputs;
  std::vector<std::string> traits;
  std::optional<int64_t> batch_multiple;
  std::optional<double> tolerance;
  at::Device device = at::kCPU;
  std::shared_ptr<const Host> host = std::make_shared<Host>();
  std::function<std::unique_ptr<Compiler>()> make_compiler;  // in place of the factories
};

}  // namespace gradsmith::oracles
