#include <gradsmith/gradsmith.h>

#include "layers.h"

// A function, against a reference.
GRADSMITH_REGISTER(
    scaled_sine,
    {
        .layer = GRADSMITH_MAKE([](const torch::Tensor& x) { return ScaledSine::apply(x, 2.0); }),
        .inputs = {{4, 16}},
        .reference = GRADSMITH_MAKE([](const torch::Tensor& x) { return x.sin() * 2; }),
        .header = "layers.h",
    });

// A module, against fresh instances of itself. This one fails.
GRADSMITH_REGISTER(leaky_linear, {
                                     .layer = GRADSMITH_MAKE(std::make_shared<LeakyLinear>(16, 16)),
                                     .inputs = {{4, 16}},
                                     .header = "layers.h",
                                 });
