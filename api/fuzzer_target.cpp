// The libFuzzer target for the registered layer that GRADSMITH_SUBJECT names, or the first.
#include <ATen/Parallel.h>

#include "gradsmith/api/adapter.h"
#include "gradsmith/fuzz/driver.h"
#include "gradsmith/harness/program/text.h"

namespace gradsmith {
namespace {

fuzz::Target open_target(const char* name) {
  for (const detail::Registration& each : detail::registrations()) {
    if (name != nullptr && std::string_view(name) != each.name) continue;
    const Check what = each.describe();
    at::set_num_threads(1);
    fuzz::Target target{
        user::open_here(detail::Access::layer(what, each.name), detail::Access::source(what))};
    if (!what.known_issues.empty()) target.known = harness::read_known_issues(what.known_issues);
    return target;
  }
  throw harness::InputError("no such layer is registered");
}

}  // namespace
}  // namespace gradsmith

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  return gradsmith::fuzz::initialize(gradsmith::open_target);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return gradsmith::fuzz::test_one(data, size);
}
