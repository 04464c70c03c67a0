// A finding as a program in plain PyTorch, which fails on the faulty layer and passes once that is
// repaired.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "gradsmith/harness/report/report.h"

namespace gradsmith::harness {

enum class Language : uint8_t { Python, Cpp };

// What only the layer's own language can say.
struct ReproSource {
  Language language;
  // Defines make_layer, make_reference if there is one, call_layer, and example_N for each input N
  // that the function is asked for. For a compiler it defines `compiled`, a decorator.
  std::function<std::string(const std::vector<size_t>& examples)> preamble;
  std::string device;  // empty for the CPU
};

// One `def`. It takes the call's operands and then the region's parameters, and returns a list.
std::string region_in_python(const Program& program, const Statement& call);

// Empty if the program needs a built-in layer, which plain PyTorch lacks.
std::string repro(const ReportedFinding& found, const ReproSource& source);

}  // namespace gradsmith::harness
