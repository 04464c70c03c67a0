#include "gradsmith/harness/run/runner.h"

#include "gradsmith/harness/program/text.h"

namespace gradsmith::harness {

Features features_of(const Program& program, const Judgement& judgement) {
  Features features = foresee(program);
  features.insert(features.end(), judgement.situations.begin(), judgement.situations.end());
  return features;
}

Result carry_out(const Order& order, const Subject& subject, ProgramSequence* sequence,
                 Progress* progress) {
  if (order.program) return {judge(*order.program, subject, progress, order.effort)};
  const Program program = sequence->at(order.position, order.known);
  Result result{judge(program, subject, progress, order.effort), to_text(program)};
  result.features = features_of(program, result.judgement);
  sequence->corpus().keep_new(result.features, order.known);
  return result;
}

}  // namespace gradsmith::harness
