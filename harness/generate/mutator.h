// Small changes to a program that keep it well-formed, for coverage-guided fuzzing.
#pragma once

#include "gradsmith/harness/generate/choices.h"
#include "gradsmith/harness/program/program.h"

namespace gradsmith::harness {

Program mutate(const Program& program, Choices& choices, const SubjectLayer& subject_layer = {});

// The start of `first`, then `second` under other names, then statements that may join the two.
Program cross(const Program& first, const Program& second, Choices& choices,
              const SubjectLayer& subject_layer = {});

}  // namespace gradsmith::harness
