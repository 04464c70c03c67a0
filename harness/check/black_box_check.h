// Internal: judges a program on a user's layer, by the contract and its legal differences.
#pragma once

#include "gradsmith/harness/check/black_box_values.h"
#include "gradsmith/harness/check/finding.h"
#include "gradsmith/harness/trace/trace.h"

namespace gradsmith::harness {

struct BlackBoxJudgement {
  // With every disagreement, so that one fault does not hide another.
  Judgement judgement;
  // The statement, if any, past which an eager reference cannot follow the subject.
  int outran_reference_at = -1;
};

// A pure function of the traces. `replayed`: fresh instances answered the oracle's calls.
BlackBoxJudgement check_black_box(const Program& program, const Trace& subject, const Trace& oracle,
                                  bool replayed, const Noise& noise = {});

}  // namespace gradsmith::harness
