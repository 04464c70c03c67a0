// Trades memory for a second forward.
#pragma once

#include "gradsmith/impl/tensor.h"

namespace gradsmith::impl {

// Runs `body` and builds the same graph as without a checkpoint, but keeps none of the body's own
// tensors for backward, except those that it returns. Each pass that needs one runs the body again,
// with the FP8 scales of the first run and without moving any layer's state. That raises Modified
// if an input, or a tensor that the body captured, was written in between.
//
// The graph keeps a copy of `body`, which must keep alive what it captures and do the same each
// time.
Tensors checkpoint(const Forward& body, const Tensors& inputs);

// Whether a checkpoint is running its body again. A layer must then leave its own state alone.
bool is_recomputing();

}  // namespace gradsmith::impl
