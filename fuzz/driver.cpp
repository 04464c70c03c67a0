#include "gradsmith/fuzz/driver.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "gradsmith/harness/generate/generator.h"
#include "gradsmith/harness/generate/mutator.h"
#include "gradsmith/harness/program/text.h"
#include "gradsmith/harness/run/triage.h"

namespace {

using namespace gradsmith::harness;

// Never destroyed, as LibTorch may be gone by then.
const gradsmith::fuzz::Target* target = nullptr;
const Subject& subject() { return target->subject; }

bool is_known(const std::string& tagged) {
  return std::ranges::any_of(
      target->known, [&](const KnownIssue& issue) { return covers(issue.signature, tagged); });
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

int gradsmith::fuzz::initialize(const std::function<Target(const char*)>& open) {
  const char* name = std::getenv("GRADSMITH_SUBJECT");
  try {
    target = new Target(open(name));
    return 0;
  } catch (const InputError& error) {
    std::fprintf(stderr, "GRADSMITH_SUBJECT=%s: %s\n", name != nullptr ? name : "", error.what());
    std::_Exit(2);
  }
}

int gradsmith::fuzz::test_one(const uint8_t* data, size_t size) {
  const std::optional<Program> program = read(data, size);
  if (!program) return -1;
  InProcess runner(subject());
  for (const Finding& finding : runner.judge(*program, Effort::Quick).findings) {
    if (is_known(tagged_signature(finding, *program))) continue;
    const auto found = Triage(subject(), runner, {}).establish(*program, finding, "this input");
    if (!found || is_known(found->signature)) continue;
    std::fputs(to_text(*found).c_str(), stderr);
    std::abort();
  }
  return 0;
}
