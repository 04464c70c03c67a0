// The backend for gradsmith's own library, and for layers written against it.
#pragma once

#include <functional>
#include <memory>

#include "gradsmith/harness/trace/session.h"
#include "gradsmith/impl/linear.h"

namespace gradsmith::subjects {

using Forward = std::function<impl::Tensors(const impl::Tensors&)>;
using LinearFactory = std::unique_ptr<impl::Linear> (*)(impl::Tensor, impl::Tensor, impl::Recipe);

template <class Layer>
std::unique_ptr<impl::Linear> make_linear(impl::Tensor weight, impl::Tensor bias,
                                          impl::Recipe recipe) {
  return std::make_unique<Layer>(std::move(weight), std::move(bias), recipe);
}

// What a program's declarations make.
struct ImplLayers {
  LinearFactory linear = make_linear<impl::Linear>;
  Forward (*subject)(const impl::Tensors& parameters) = nullptr;
};

enum class Place : uint8_t { Cpu, Cuda };

harness::Backend impl_backend(ImplLayers layers = {}, Place place = Place::Cpu);

}  // namespace gradsmith::subjects
