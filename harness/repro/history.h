// Internal: a program's statements, and the assertion among them, as the body of a function.
#pragma once

#include <string>

#include "gradsmith/harness/repro/repro.h"
#include "gradsmith/harness/repro/wording.h"

namespace gradsmith::harness {

std::string history_of(const ReportedFinding& found, const Wording& wording);

}  // namespace gradsmith::harness
