#include "gradsmith/harness/generate/sequence.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "gradsmith/harness/generate/restructure.h"
#include "gradsmith/harness/generate/trainer.h"
#include "gradsmith/harness/program/black_box.h"
#include "gradsmith/harness/program/text.h"

namespace gradsmith::harness {
namespace {

constexpr int kOpeningDepth = 3;
// A deep program costs as much as ten others, and the first second belongs to those.
constexpr int64_t kEarlyDeepPrograms = 20;
constexpr int64_t kEarlyPeriod = 21;
constexpr int64_t kLatePeriod = 5;
// The library has more to try in short programs: ops, recipes and regions.
constexpr int64_t kLibraryPeriod = 30;
// Writing a program and foreseeing its features is far cheaper than running it.
constexpr int kCandidates = 6;

int64_t round_start(int64_t position) {
  constexpr int64_t kShortest = 16;
  constexpr int64_t kLongest = 4096;
  const auto scale = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(position)));
  return position - position % std::clamp(scale / 16, kShortest, kLongest);
}

}  // namespace

int64_t corpus_boundary(int64_t position) {
  return round_start(std::max<int64_t>(round_start(position) - 1, 0));
}

ProgramSequence::ProgramSequence(uint64_t seed, const SubjectLayer& subject_layer)
    : seed_(seed), subject_layer_(subject_layer), explorer_(subject_layer, kOpeningDepth) {}

Program ProgramSequence::at(int64_t position, size_t known) {
  const int64_t openings = (position + 1) / 2;
  while (std::ssize(opening_) < openings) {
    std::optional<Program> program = explorer_.next();
    if (!program) break;
    if (program->statements.back().is_pass()) opening_.push_back(std::move(*program));
  }
  if (position % 2 == 1 && openings <= std::ssize(opening_)) return opening_[openings - 1];

  const int64_t index = position - std::min(openings, std::ssize(opening_));
  const BlackBox* box = subject_layer_ ? subject_layer_->black_box.get() : nullptr;
  if (box != nullptr && box->is_compiler) return nth_program(seed_, index, subject_layer_);
  const auto deep_before = [&](int64_t end) {
    if (box == nullptr) return end / kLibraryPeriod;
    const int64_t early = std::min(end, kEarlyDeepPrograms * kEarlyPeriod);
    return early / kEarlyPeriod + (end - early) / kLatePeriod;
  };
  const int64_t rank = deep_before(index);
  if (deep_before(index + 1) > rank) return deep(rank, known);
  return nth_program(seed_, index - rank, subject_layer_);
}

// Of several candidates, the one that promises the most that is new for its cost.
Program ProgramSequence::deep(int64_t rank, size_t known) const {
  SeededChoices choices(~seed_, rank);
  if (known == 0) return Trainer(choices, subject_layer_, rank).write();
  const auto kept = [&] {
    // Later ones have rarer features.
    const uint32_t first = choices.below(known);
    return parse(corpus_.entries()[std::max(first, choices.below(known))].text, subject_layer_);
  };
  std::vector<Program> parents;
  if (rank >= kEarlyDeepPrograms && rank % 2 == 1) parents = {kept(), kept()};
  Program best;
  double best_score = -1;
  for (int i = 0; i < kCandidates; ++i) {
    Program candidate =
        parents.empty() ? Trainer(choices, subject_layer_, rank).write()
                        : restructure(parents[i % 2], parents[1 - i % 2], choices, subject_layer_);
    Features features = foresee(candidate);
    corpus_.keep_new(features, known);
    const double score =
        static_cast<double>(features.size()) / static_cast<double>(cost_of(candidate) + 1);
    if (score <= best_score) continue;
    best_score = score;
    best = std::move(candidate);
  }
  return best;
}

}  // namespace gradsmith::harness
