// Internal: LibTorch raises one type, so its errors are told apart by their text.
#pragma once

#include <string>

#include "gradsmith/harness/trace/trace.h"

namespace gradsmith::oracles {

inline constexpr const char* kSecondDerivativeMessage =
    "FP8, norms and SwiGLU have no second derivative";

harness::Raised classify(const std::string& message);

}  // namespace gradsmith::oracles
