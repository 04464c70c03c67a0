// Internal: from the public Check to what the harness takes.
#pragma once

#include "gradsmith/gradsmith.h"
#include "gradsmith/user/subject.h"

namespace gradsmith::detail {

struct Access {
  // `name` may be empty, for the module's own.
  static oracles::UserLayer layer(const Check& what, const std::string& name);
  static harness::ReproSource source(const Check& what);
};

}  // namespace gradsmith::detail
