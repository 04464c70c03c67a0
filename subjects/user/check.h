// Internal: what `check` does, in Python and in C++.
#pragma once

#include <filesystem>
#include <optional>

#include "gradsmith/harness/run/campaign.h"
#include "gradsmith/user/subject.h"

namespace gradsmith::user {

struct CheckPlan {
  double seconds = 1;
  std::optional<int64_t> runs;  // in place of the time
  int64_t seed = 0;
  std::optional<std::filesystem::path> known_issues;
  // Its programs are replayed first, and it gets each new finding.
  std::optional<std::filesystem::path> corpus;
  // For benchmarks.
  bool is_guided = true;
  std::function<bool(const harness::Report&)> is_done;
};

// Runs in this process. Throws InputError.
harness::Report check(const oracles::UserLayer& layer, harness::ReproSource source,
                      const CheckPlan& plan);

}  // namespace gradsmith::user
