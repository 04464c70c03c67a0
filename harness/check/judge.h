// Runs one program on a subject and its oracle, in this process, and judges it.
#pragma once

#include "gradsmith/harness/check/finding.h"
#include "gradsmith/harness/trace/recorder.h"
#include "gradsmith/harness/trace/session.h"

namespace gradsmith::harness {

// Matters for users' layers only.
enum class Effort : uint8_t {
  Quick,      // findings are suspicions
  Confirmed,  // a difference in values has outlived rounding noise and new data
  Thorough,   // and growth has outlived a long run, and holders are named
};

Judgement judge(const Program& program, const Subject& subject, Progress* progress = nullptr,
                Effort effort = Effort::Thorough);

// Whether rounding alone could cause it.
bool is_about_numbers(const Finding& finding);

}  // namespace gradsmith::harness
