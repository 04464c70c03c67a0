// Internal: the commands that run many programs.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gradsmith/cli/arguments.h"
#include "gradsmith/harness/report/known_issues.h"
#include "gradsmith/harness/trace/session.h"

namespace gradsmith::cli {

using Issues = std::vector<harness::KnownIssue>;

// A bad input is shown at once, and the run goes on.
void noting_errors(std::vector<std::string>& errors, const std::function<void()>& action);

// `fuzz`, or with a depth, `explore`.
harness::Report search(const harness::Subject& subject, const Arguments& arguments,
                       const Issues& issues);
harness::Report replay(const harness::Subject& subject, const Arguments& arguments, bool one_file);

}  // namespace gradsmith::cli
