// The gradsmith command, over any list of subjects.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "gradsmith/harness/trace/session.h"

namespace gradsmith::cli {

// Finds a subject such as FILE.py:NAME, ahead of the list. Throws harness::InputError.
using Loader = std::function<std::optional<harness::Subject>(const std::string& name)>;

// Returns 0 if clean, 1 for findings, 2 for bad usage or input, 3 if the harness itself failed.
// The first subject is the default. `interpreter` is the Python that runs the command, if one does.
int run_command(int argc, const char* const* argv, std::span<const harness::Subject> subjects,
                const Loader& loader = {}, const std::string& interpreter = {});

}  // namespace gradsmith::cli
