// Changes to the shape of a history that keep its data ordinary: more of a stretch, another order,
// an interruption, another batch, or a second history on the same layer.
#pragma once

#include "gradsmith/harness/generate/choices.h"
#include "gradsmith/harness/program/program.h"

namespace gradsmith::harness {

Program restructure(const Program& program, const Program& other, Choices& choices,
                    const SubjectLayer& subject_layer);

}  // namespace gradsmith::harness
