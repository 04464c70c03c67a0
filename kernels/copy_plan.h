// Internal.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace gradsmith::kernels {

// A strided copy, with every pair of dimensions that can be walked as one merged.
struct CopyPlan {
  static constexpr int kMaxRank = 12;
  int rank = 0;
  int64_t count = 1;
  std::array<int64_t, kMaxRank> shape{};
  std::array<int64_t, kMaxRank> to{};
  std::array<int64_t, kMaxRank> from{};

  // Whether it turns a dense [shape[1], shape[0]] matrix into a dense [shape[0], shape[1]] one.
  bool is_transpose() const {
    return rank == 2 && to[0] == shape[1] && to[1] == 1 && from[0] == 1 && from[1] == shape[0];
  }
};

CopyPlan plan_copy(std::span<const int64_t> shape, std::span<const int64_t> to_strides,
                   std::span<const int64_t> from_strides);

}  // namespace gradsmith::kernels
