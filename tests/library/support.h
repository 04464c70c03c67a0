#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "gradsmith/impl/error.h"
#include "gradsmith/impl/tensor.h"

namespace gradsmith::impl {

using Values = std::vector<float>;

inline Tensor leaf(const Values& values, Shape shape, bool trainable = true) {
  Tensor result = Tensor::from_values(values, std::move(shape));
  result.set_requires_grad(trainable);
  return result;
}

inline Tensor leaf(const Values& values) { return leaf(values, {std::ssize(values)}); }
inline Tensor ones_like(const Tensor& x) { return Tensor::full(x.shape(), 1); }

template <class Action>
std::optional<ErrorCode> error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.code();
  }
  return std::nullopt;
}

}  // namespace gradsmith::impl
