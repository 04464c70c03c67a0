#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <stdexcept>
#include <vector>

#include "gradsmith/kernels/device.h"

namespace gradsmith::kernels {
namespace {

using Sizes = std::span<const int64_t>;

template <class To, class From, class Convert>
void copy_strided(To* to, Sizes to_strides, const From* from, Sizes from_strides, Sizes shape,
                  Convert convert) {
  if (shape.empty()) {
    *to = convert(*from);
  } else if (shape.size() == 1) {
    for (int64_t i = 0; i < shape[0]; ++i) {
      to[i * to_strides[0]] = convert(from[i * from_strides[0]]);
    }
  } else {
    for (int64_t i = 0; i < shape[0]; ++i) {
      copy_strided(to + i * to_strides[0], to_strides.subspan(1), from + i * from_strides[0],
                   from_strides.subspan(1), shape.subspan(1), convert);
    }
  }
}

template <class To, class From, class Convert = std::identity>
void copy_as(Strided to, Strided from, Sizes shape, Convert convert = {}) {
  copy_strided(static_cast<To*>(to.data), to.strides, static_cast<const From*>(from.data),
               from.strides, shape, convert);
}

void multiply(const float* a, const float* b, float* out, GemmSize size) {
  std::fill_n(out, size.m * size.n, 0.0F);
  std::vector<float> block(size.n);
  for (int64_t i = 0; i < size.m; ++i) {
    for (int64_t first = 0; first < size.k; first += kGemmBlock) {
      std::ranges::fill(block, 0.0F);
      for (int64_t p = first; p < std::min(first + kGemmBlock, size.k); ++p) {
        const float factor = a[i * size.k + p];
        for (int64_t j = 0; j < size.n; ++j) block[j] += factor * b[p * size.n + j];
      }
      for (int64_t j = 0; j < size.n; ++j) out[i * size.n + j] += block[j];
    }
  }
}

using DecodeTable = std::array<float, 256>;

DecodeTable make_decode_table(Fp8Format format) {
  DecodeTable table{};
  for (size_t code = 0; code < table.size(); ++code) {
    table[code] = decode_fp8(static_cast<uint8_t>(code), format);
  }
  return table;
}

class PlainDevice final : public Device {
 public:
  void* allocate(size_t bytes) override { return ::operator new(bytes); }
  void release(void* data) noexcept override { ::operator delete(data); }

  void upload(void* to, const void* host, size_t bytes) override {
    if (bytes != 0) std::memcpy(to, host, bytes);
  }

  void download(std::span<const Transfer> transfers) override {
    for (const auto& [host, from, bytes] : transfers) upload(host, from, bytes);
  }

  void copy(Strided to, Strided from, Sizes shape) override {
    if (std::ranges::find(shape, 0) != shape.end()) return;
    if (to.dtype == DType::F32 && from.dtype == DType::F32) {
      copy_as<float, float>(to, from, shape);
    } else if (to.dtype == DType::F32 && from.dtype == DType::BF16) {
      copy_as<float, uint16_t>(to, from, shape, decode_bf16);
    } else if (to.dtype == DType::BF16 && from.dtype == DType::F32) {
      copy_as<uint16_t, float>(to, from, shape, encode_bf16);
    } else if (to.dtype == DType::BF16 && from.dtype == DType::BF16) {
      copy_as<uint16_t, uint16_t>(to, from, shape);
    } else if (to.dtype == from.dtype) {
      copy_as<uint8_t, uint8_t>(to, from, shape);
    } else {
      throw std::invalid_argument("bytes do not convert to or from floating point");
    }
  }

  void fill(float* out, int64_t count, float value) override { std::fill_n(out, count, value); }

  void unary(Unary op, const float* x, float* out, int64_t count) override {
    for (int64_t i = 0; i < count; ++i) out[i] = evaluate(op, x[i]);
  }

  void binary(Binary op, const float* a, const float* b, float* out, int64_t count) override {
    for (int64_t i = 0; i < count; ++i) out[i] = evaluate(op, a[i], b[i]);
  }

  void scale(const float* x, float factor, float* out, int64_t count) override {
    for (int64_t i = 0; i < count; ++i) out[i] = x[i] * factor;
  }

  void sum(const float* x, float* out, int64_t outer, int64_t terms, int64_t inner) override {
    for (int64_t o = 0; o < outer; ++o) {
      for (int64_t i = 0; i < inner; ++i) {
        double total = 0;
        for (int64_t t = 0; t < terms; ++t) total += x[(o * terms + t) * inner + i];
        out[o * inner + i] = static_cast<float>(total);
      }
    }
  }

  void gemm(const float* a, const float* b, float* out, int64_t batch, GemmSize size) override {
    for (int64_t i = 0; i < batch; ++i) {
      multiply(a + i * size.m * size.k, b + i * size.k * size.n, out + i * size.m * size.n, size);
    }
  }

  void fold_amax(const float* x, int64_t count, float* amax) override {
    float largest = *amax;
    for (int64_t i = 0; i < count; ++i) {
      if (std::fabs(x[i]) > largest) largest = std::fabs(x[i]);
    }
    *amax = largest;
  }

  void current_scale(const float* amax, Fp8Format format, float* scale) override {
    *scale = scale_for_amax(*amax, format, 1);
  }

  void roll_history(float* history, int64_t length, Fp8Format format, float* scale) override {
    roll_amax_history(history, length, format, scale);
  }

  void quantize(const float* x, const float* scale, Fp8Format format, uint8_t* codes, int64_t count,
                float* amax) override {
    if (amax != nullptr) fold_amax(x, count, amax);
    const float factor = *scale;
    for (int64_t i = 0; i < count; ++i) codes[i] = encode_fp8(x[i] * factor, format);
  }

  void fp8_gemm(Fp8Matrix a, Fp8Matrix b, const uint16_t* bf16_bias, float* out,
                GemmSize size) override {
    const DecodeTable& a_values = a.format == Fp8Format::E4M3 ? e4m3_ : e5m2_;
    const DecodeTable& b_values = b.format == Fp8Format::E4M3 ? e4m3_ : e5m2_;
    std::vector<float> left(size.m * size.k);
    std::vector<float> right(size.k * size.n);
    for (int64_t i = 0; i < size.m * size.k; ++i) left[i] = a_values[a.codes[i]];
    for (int64_t j = 0; j < size.n; ++j) {
      for (int64_t p = 0; p < size.k; ++p)
        right[p * size.n + j] = b_values[b.codes[j * size.k + p]];
    }
    multiply(left.data(), right.data(), out, size);

    const double factor = dequantizing_factor(*a.scale, *b.scale);
    for (int64_t i = 0; i < size.m; ++i) {
      for (int64_t j = 0; j < size.n; ++j) {
        const float bias = bf16_bias != nullptr ? decode_bf16(bf16_bias[j]) : 0;
        out[i * size.n + j] = static_cast<float>(out[i * size.n + j] * factor + bias);
      }
    }
  }

 private:
  DecodeTable e4m3_ = make_decode_table(Fp8Format::E4M3);
  DecodeTable e5m2_ = make_decode_table(Fp8Format::E5M2);
};

}  // namespace

Device& cpu() {
  static PlainDevice device;
  return device;
}

}  // namespace gradsmith::kernels
