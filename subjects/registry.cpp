#include "gradsmith/subjects/registry.h"

#include "gradsmith/oracles/backend.h"
#include "gradsmith/subjects/demo/demo.h"
#include "gradsmith/subjects/impl_backend.h"

namespace gradsmith::subjects {

harness::Subject impl_subject() {
  return {"impl", "gradsmith's own FP8 library (the default)", impl_backend(), oracles::libtorch()};
}

std::vector<harness::Subject> built_in() {
  std::vector<harness::Subject> subjects{impl_subject()};
  for (const demo::Demo& each : demo::all()) {
    subjects.push_back(each.subject(false));
    subjects.push_back(each.subject(true));
  }
  return subjects;
}

}  // namespace gradsmith::subjects
