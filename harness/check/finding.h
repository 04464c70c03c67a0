// What the checks conclude about one program.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "gradsmith/harness/model/model.h"
#include "gradsmith/harness/program/program.h"

namespace gradsmith::harness {

// clang-format off
enum class Kind : uint8_t {
  ValueOutput, ValueGrad, GradPresence, Metadata, ErrorUnexpected, ErrorMissing, GraphCoarse,
  Mutation, State, MemoryRetained, MemoryFreedEarly, MemoryLeaked, MemoryGrowth, Crash, Hang,
};
// clang-format on
std::string_view to_text(Kind kind);

struct Finding {
  Kind kind = Kind::ValueOutput;
  int statement = 0;  // the program's size if it showed only after the last one
  std::string layer;  // the type of the layer at fault, or empty if the graph's
  std::string role;   // of the tensor
  std::string error;  // its class
  std::string message;
};

// kind:layer:statement:role:error. Reduction keeps it.
std::string signature(const Finding& finding, const Program& program);
// The signature followed by what the history has in it, as in "+retained+frozen".
std::string tagged_signature(const Finding& finding, const Program& program);

enum class Verdict : uint8_t { Pass, Fail, Unsupported, Inconclusive };
inline constexpr std::array<std::string_view, 4> kVerdictNames{"pass", "fail", "unsupported",
                                                               "inconclusive"};
inline std::string_view to_text(Verdict verdict) {
  return kVerdictNames[static_cast<size_t>(verdict)];
}

// What was really run and compared.
struct Tally {
  int64_t statements = 0;           // declarations and `del` aside
  int64_t refused = 0;              // statements that raised on both sides
  int64_t not_run = 0;              // statements skipped for that
  int64_t compared = 0;             // tensors
  int64_t skipped = 0;              // tensors with an element that no bound could judge
  int64_t with_layer_gradient = 0;  // programs that compared a finite, non-zero one
  std::array<int64_t, kOpCount> ops{};
  std::array<int64_t, kContractNames.size()> contracts{};
  std::array<int64_t, kVerdictNames.size()> verdicts{};

  Tally& operator+=(const Tally& other);
  int64_t programs() const;
  int64_t count(Verdict verdict) const { return verdicts[static_cast<size_t>(verdict)]; }
};

struct Judgement {
  Verdict verdict = Verdict::Pass;
  std::optional<Finding> finding;  // the first disagreement
  // Why it is unsupported or inconclusive. For a pass: what both sides refused first, if anything.
  std::string reason;
  int reason_at = -1;  // the statement, if the reason has one
  Tally tally;
};

}  // namespace gradsmith::harness
