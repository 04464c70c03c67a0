// Internal: libFuzzer over programs. An input is `.grad` text, so a crashing one can be read,
// replayed and reduced as it is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "gradsmith/harness/report/known_issues.h"
#include "gradsmith/harness/trace/session.h"

namespace gradsmith::fuzz {

struct Target {
  harness::Subject subject;
  std::vector<harness::KnownIssue> known;
};

// For LLVMFuzzerInitialize. `open` gets GRADSMITH_SUBJECT, or null, and throws InputError.
int initialize(const std::function<Target(const char* name)>& open);
// For LLVMFuzzerTestOneInput.
int test_one(const uint8_t* data, size_t size);

}  // namespace gradsmith::fuzz
