#include "gradsmith/kernels/cuda/plans.h"

#include <stdexcept>

#include "gradsmith/kernels/cuda.h"

namespace gradsmith::kernels {

CudaCounters& cuda_counters() {
  static CudaCounters counters;
  return counters;
}

namespace gpu {

CopyPlan plan_copy(std::span<const int64_t> shape, std::span<const int64_t> to_strides,
                   std::span<const int64_t> from_strides) {
  CopyPlan plan;
  for (size_t d = 0; d < shape.size(); ++d) {
    plan.count *= shape[d];
    if (shape[d] == 1) continue;
    const bool merges = plan.rank > 0 && plan.to[plan.rank - 1] == to_strides[d] * shape[d] &&
                        plan.from[plan.rank - 1] == from_strides[d] * shape[d];
    if (!merges) {
      if (plan.rank == CopyPlan::kMaxRank)
        throw std::length_error("a copy has too many dimensions");
      plan.shape[plan.rank++] = 1;
    }
    plan.shape[plan.rank - 1] *= shape[d];
    plan.to[plan.rank - 1] = to_strides[d];
    plan.from[plan.rank - 1] = from_strides[d];
  }
  return plan;
}

bool cublas_accepts(Fp8Format a, Fp8Format b, GemmSize size) {
  return (a == Fp8Format::E4M3 || b == Fp8Format::E4M3) && size.m > 0 && size.n > 0 && size.k > 0;
}

GemmSize padded(GemmSize size) {
  const auto round_up = [](int64_t length) { return (length + 15) / 16 * 16; };
  return {round_up(size.m), round_up(size.n), round_up(size.k)};
}

}  // namespace gpu
}  // namespace gradsmith::kernels
