// Internal: a progress bar on stderr.
#pragma once

#include <functional>

#include "gradsmith/harness/report/report.h"

namespace gradsmith::cli {

// Takes the report so far and the part of the budget spent. Empty unless stderr is a terminal.
// The bar is erased when the function is destroyed.
std::function<void(const harness::Report&, double)> progress_bar();

}  // namespace gradsmith::cli
