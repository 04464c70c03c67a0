// The programs of a seeded run.
#pragma once

#include "gradsmith/harness/generate/explorer.h"

namespace gradsmith::harness {

// While they last, every second one is a shortest history that ends in a backward, so that no seed
// misses a shallow fault. For a user's layer, a rising share of the others are training runs.
class ProgramSequence {
 public:
  ProgramSequence(uint64_t seed, const SubjectLayer& subject_layer);
  Program next();

 private:
  bool is_training_due() const;

  uint64_t seed_;
  SubjectLayer subject_layer_;
  Explorer opening_;
  bool is_opening_next_ = false;
  uint64_t generated_ = 0;
  int64_t trainings_ = 0;
  int since_training_ = 0;
};

}  // namespace gradsmith::harness
