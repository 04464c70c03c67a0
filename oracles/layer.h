// A reference layer.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "gradsmith/harness/trace/session.h"
#include "gradsmith/oracles/backend.h"
#include "gradsmith/oracles/rounding.h"
#include "gradsmith/oracles/tensors.h"

namespace gradsmith::oracles {

struct Call {
  int statement = 0;
  bool fp8 = true;
  Accumulation accumulation = Accumulation::F32;
  harness::Witness* witness = nullptr;  // is shown each cast
};

class Layer {
 public:
  virtual ~Layer() = default;
  virtual Tensors forward(const Tensors& inputs, const Call& call) = 0;
  // For an output of the latest call.
  virtual Rounding rounding(size_t output) const = 0;
  virtual std::vector<harness::View> buffers() { return {}; }
};

// The bias may be undefined.
std::unique_ptr<Layer> reference_linear(at::Tensor weight, at::Tensor bias, harness::Recipe recipe);

}  // namespace gradsmith::oracles
