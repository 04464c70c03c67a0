#include "gradsmith/harness/generate/sequence.h"

#include <utility>

#include "gradsmith/harness/generate/trainer.h"
#include "gradsmith/harness/program/black_box.h"

namespace gradsmith::harness {
namespace {

constexpr int kOpeningDepth = 3;

}  // namespace

ProgramSequence::ProgramSequence(uint64_t seed, const SubjectLayer& subject_layer)
    : seed_(seed), subject_layer_(subject_layer), opening_(subject_layer, kOpeningDepth) {}

// A training run costs as much as ten other programs, and the first second belongs to those.
bool ProgramSequence::is_training_due() const {
  const BlackBox* box = subject_layer_ ? subject_layer_->black_box.get() : nullptr;
  if (box == nullptr || box->is_compiler) return false;
  return since_training_ >= (trainings_ < 20 ? 20 : 4);
}

Program ProgramSequence::next() {
  if (std::exchange(is_opening_next_, !is_opening_next_)) {
    while (std::optional<Program> program = opening_.next()) {
      if (program->statements.back().is_pass()) return std::move(*program);
    }
  }
  if (is_training_due()) {
    since_training_ = 0;
    SeededChoices choices(~seed_, trainings_);
    return Trainer(choices, subject_layer_, trainings_++).write();
  }
  ++since_training_;
  return nth_program(seed_, generated_++, subject_layer_);
}

}  // namespace gradsmith::harness
