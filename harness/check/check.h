// Judges one program.
#pragma once

#include "gradsmith/harness/check/finding.h"
#include "gradsmith/harness/trace/recorder.h"
#include "gradsmith/harness/trace/session.h"

namespace gradsmith::harness {

// A pure function of the two traces.
Judgement check(const Program& program, const Trace& subject, const Trace& reference,
                bool persistent_state);

// Runs the subject, then the reference, in this process, and checks them.
Judgement judge(const Program& program, const Subject& subject, Progress* progress = nullptr);

}  // namespace gradsmith::harness
