#include "gradsmith/impl/fp8/fp8_tensor.h"

#include "gradsmith/impl/error.h"
#include "gradsmith/impl/raw.h"

namespace gradsmith::impl {
namespace {

kernels::Fp8Matrix as_matrix(const Fp8Tensor& x) {
  require(x.codes.defined() && x.codes.rank() == 2, ErrorCode::InvalidArgument,
          "an FP8 operand holds no matrix");
  return {x.codes.data<uint8_t>(), x.format, x.scale.data<float>()};
}

}  // namespace

Tensor current_scale(const Tensor& x, Fp8Format format) {
  const Tensor amax = Tensor::full({}, 0, x.device());
  Tensor scale = Tensor::empty({}, DType::F32, x.device());
  x.device().fold_amax(raw::dense_f32(x).data<float>(), x.numel(), amax.data<float>());
  x.device().current_scale(amax.data<float>(), format, scale.data<float>());
  return scale;
}

Fp8Tensor quantize(const Tensor& x, const Tensor& scale, Fp8Format format, const Tensor& amax) {
  const Tensor codes = Tensor::empty(x.shape(), DType::Byte, x.device());
  x.device().quantize(raw::dense_f32(x).data<float>(), scale.data<float>(), format,
                      codes.data<uint8_t>(), x.numel(),
                      amax.defined() ? amax.data<float>() : nullptr);
  return {codes, scale, format};
}

Fp8Tensor transposed(const Fp8Tensor& x) {
  require(x.codes.defined(), ErrorCode::InvalidArgument, "an FP8 operand holds no matrix");
  return {raw::copy(raw::transpose(x.codes), DType::Byte), x.scale, x.format};
}

Tensor fp8_matmul(const Fp8Tensor& a, const Fp8Tensor& b, const Tensor& bias) {
  const kernels::Fp8Matrix left = as_matrix(a);
  const kernels::Fp8Matrix right = as_matrix(b);
  const kernels::GemmSize size{a.codes.shape()[0], b.codes.shape()[0], a.codes.shape()[1]};
  require(b.codes.shape()[1] == size.k && (!bias.defined() || bias.shape() == Shape{size.n}),
          ErrorCode::InvalidArgument, "the shapes cannot be multiplied");
  const Tensor rounded_bias = bias.defined() ? raw::dense(bias, DType::BF16) : Tensor();
  Tensor result = Tensor::empty({size.m, size.n}, DType::F32, a.codes.device());
  result.device().fp8_gemm(left, right, bias.defined() ? rounded_bias.data<uint16_t>() : nullptr,
                           result.data<float>(), size);
  return result;
}

}  // namespace gradsmith::impl
