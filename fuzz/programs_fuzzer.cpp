// Programs against impl/, guided by its coverage. An input is `.grad` text, so a crashing one can
// be read, replayed and reduced as it is.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "gradsmith/harness/check/check.h"
#include "gradsmith/harness/generate/generator.h"
#include "gradsmith/harness/generate/mutator.h"
#include "gradsmith/harness/program/text.h"
#include "gradsmith/harness/report/report.h"
#include "gradsmith/subjects/registry.h"

namespace {

using namespace gradsmith::harness;

const Subject& subject() {
  static const Subject chosen = [] {
    const char* name = std::getenv("GRADSMITH_SUBJECT");
    for (const Subject& each : gradsmith::subjects::built_in()) {
      if (name == nullptr || each.name == name) return each;
    }
    std::fprintf(stderr, "GRADSMITH_SUBJECT: there is no subject '%s'\n", name);
    std::_Exit(2);
  }();
  return chosen;
}

std::optional<Program> read(const uint8_t* data, size_t size) {
  try {
    return parse({reinterpret_cast<const char*>(data), size}, subject().layer);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// Whole lines, as many as fit: any start of a program is a program.
size_t write(const Program& program, uint8_t* out, size_t capacity) {
  std::string text = to_text(program);
  if (text.size() > capacity) text.resize(text.substr(0, capacity).rfind('\n') + 1);
  std::ranges::copy(text, out);
  return text.size();
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  SeededChoices choices(seed);
  const std::optional<Program> program = read(data, size);
  const bool start_afresh = !program || choices.percent(5);
  const SubjectLayer& layer = subject().layer;
  return write(start_afresh ? generate(choices, layer) : mutate(*program, choices, layer), data,
               capacity);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size, uint8_t* out,
                                            size_t capacity, unsigned seed) {
  const std::optional<Program> a = read(first, first_size);
  const std::optional<Program> b = read(second, second_size);
  SeededChoices choices(seed);
  return a && b ? write(cross(*a, *b, choices, subject().layer), out, capacity) : 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::optional<Program> program = read(data, size);
  if (!program) return -1;
  const std::optional<Finding> finding = judge(*program, subject()).finding;
  if (!finding) return 0;
  const ReportedFinding found{*finding, signature(*finding, *program), *program, "this input"};
  std::fputs(to_text(found).c_str(), stderr);
  std::abort();
}
