// The gradsmith command, over any list of subjects.
#pragma once

#include <span>

#include "gradsmith/harness/trace/session.h"

namespace gradsmith::cli {

// Returns 0 if clean, 1 for findings, 2 for bad usage or input, 3 if the harness itself failed.
// The first subject is the default.
int run_command(int argc, const char* const* argv, std::span<const harness::Subject> subjects);

}  // namespace gradsmith::cli
