// Internal: between LibTorch's tensors and the harness's data.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include <vector>

#include "gradsmith/harness/program/data.h"
#include "gradsmith/harness/program/view.h"

namespace gradsmith::oracles {

using Tensors = std::vector<at::Tensor>;

harness::DType dtype_of(const at::Tensor& x);
// Has elements, and too little storage for them.
bool is_emptied(const at::Tensor& x);
harness::View view_of(const at::Tensor& x);
at::Tensor create(const harness::Data& data, at::Device device = at::kCPU);
inline at::Tensor dense_copy(const at::Tensor& x) { return x.clone(at::MemoryFormat::Contiguous); }

}  // namespace gradsmith::oracles
