#pragma once

#include "gradsmith/impl/tensor.h"

namespace gradsmith::impl {

using kernels::Fp8Format;

// A snapshot of a matrix: dense bytes that stand for `code / scale`.
struct Fp8Tensor {
  Tensor codes;
  Tensor scale;  // one f32, on the device
  Fp8Format format = Fp8Format::E4M3;
};

// The scale that takes the tensor's largest magnitude to the format's.
Tensor current_scale(const Tensor& x, Fp8Format format);
// Also folds the amax of `x` into the first element of `amax`, if that is defined.
Fp8Tensor quantize(const Tensor& x, const Tensor& scale, Fp8Format format, const Tensor& amax = {});
Fp8Tensor transposed(const Fp8Tensor& x);

// a x b^T + bias, in f32. The bias may be undefined; it is rounded to bf16, as cuBLASLt needs it.
Tensor fp8_matmul(const Fp8Tensor& a, const Fp8Tensor& b, const Tensor& bias = {});

}  // namespace gradsmith::impl
