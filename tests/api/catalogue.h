#pragma once

#include <string>
#include <vector>

#include "faults.h"
#include "gradsmith/gradsmith.h"

namespace gradsmith::tests {

struct Fault {
  std::string name;
  std::string kind;
  Check faulty;
  Check repaired;
  bool needs_reference = false;
};

// The repros name REPAIRED, so that one source serves for a fault and its twin.
std::vector<Fault> faults();

}  // namespace gradsmith::tests
