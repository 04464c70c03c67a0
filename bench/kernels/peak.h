#pragma once

#include <string_view>

namespace gradsmith::bench {

// Multiplies as fast as one core can, and returns the number of operations.
using PeakLoop = double (*)();
// Null for the plain kernels.
PeakLoop peak_loop(std::string_view variant);

}  // namespace gradsmith::bench
