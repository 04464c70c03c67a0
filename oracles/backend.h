// The LibTorch backend: plain eager ops, with reference layers in the subject's place.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "gradsmith/harness/trace/session.h"

namespace at {
class Tensor;
}

namespace gradsmith::oracles {

class Layer;
// Makes what `subject()` declares, from its parameters.
using LayerFactory = std::function<std::unique_ptr<Layer>(const std::vector<at::Tensor>&)>;

harness::Backend libtorch(LayerFactory subject_layer = {});

}  // namespace gradsmith::oracles
