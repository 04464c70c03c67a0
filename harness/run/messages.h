// Internal: what crosses a process boundary. Both ends are the same build.
#pragma once

#include <nlohmann/json.hpp>

#include "gradsmith/harness/check/finding.h"
#include "gradsmith/harness/program/black_box.h"

namespace gradsmith::harness {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Key, aspect, id, detail)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Evidence, test, key, allowed, saw_nan, replayed, requires_grad,
                                   is_leaf, refused, doubtful)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, kind, statement, layer, role, error, message, trait,
                                   evidence)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tally, statements, refused, not_run, compared, skipped,
                                   with_layer_gradient, graphs_compiled, ops, contracts, verdicts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Judgement, verdict, findings, reason, reason_at, tally)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Traits, once_differentiable, inplace, persistent_state, one_node)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Precision, relative, floor, shake)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BlackBox::Input, shape, dtype, batched, given, constant)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BlackBox::Tie, output, source)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BlackBox::Output, base, slope, dtype, is_alias, ties, unrelated)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BlackBox::Member, name, name_in_reference, dtype, starts_at_zero)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BlackBox, type, inputs, outputs, parameters, buffers, captured,
                                   batch, batch_multiple, batch_limit, traits, precision,
                                   has_reference, is_random, writes_parameters, gradients_vary,
                                   is_finite, caveats)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerSignature::Parameter, name, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerSignature::Output, inputs, parameters)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerSignature, type, input_features, parameters, outputs)

// CBOR, as a subject's messages need not be UTF-8.
inline std::string encode(const nlohmann::json& message) {
  std::string bytes;
  nlohmann::json::to_cbor(message, bytes);
  return bytes;
}

}  // namespace gradsmith::harness
