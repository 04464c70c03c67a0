#include "gradsmith/harness/check/finding.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "gradsmith/harness/program/ops.h"

namespace gradsmith::harness {
namespace {

struct Tag {
  std::string_view name;
  bool (*applies)(const Statement&);
};

constexpr auto kTags = std::to_array<Tag>({
    {"retained", [](const Statement& s) { return s.options.retain_graph; }},
    {"create_graph", [](const Statement& s) { return s.options.create_graph; }},
    {"partial", [](const Statement& s) { return !s.inputs.empty(); }},
    {"stale",
     [](const Statement& s) {
       return s.op == Op::Write || s.op == Op::Step || s.op == Op::ReluInPlace;
     }},
    {"frozen", [](const Statement& s) { return s.op == Op::RequiresGrad && !s.options.flag; }},
    {"no_grad", [](const Statement& s) { return s.options.mode != Mode::Grad; }},
    {"eval", [](const Statement& s) { return s.op == Op::Train && !s.options.flag; }},
});

template <size_t N>
void add(std::array<int64_t, N>& totals, const std::array<int64_t, N>& more) {
  std::ranges::transform(totals, more, totals.begin(), std::plus());
}

}  // namespace

std::string_view to_text(Kind kind) {
  // clang-format off
  constexpr auto kNames = std::to_array<std::string_view>({
      "value.output", "value.grad", "grad.presence", "metadata", "error.unexpected",
      "error.missing", "graph.coarse", "mutation", "state", "memory.retained",
      "memory.freed_early", "memory.leaked", "memory.growth", "crash", "hang"});
  // clang-format on
  return kNames[static_cast<size_t>(kind)];
}

std::string signature(const Finding& finding, const Program& program) {
  std::string_view statement = "end";
  if (finding.statement < program.size()) {
    const Statement& s = program.statements[finding.statement];
    statement = info(s.is_pass() ? Op::Backward : s.op).name;
  }
  const auto or_dash = [](std::string_view text) { return text.empty() ? "-" : text; };
  return fmt::format("{}:{}:{}:{}:{}", to_text(finding.kind), or_dash(finding.layer), statement,
                     or_dash(finding.role), or_dash(finding.error));
}

std::string tagged_signature(const Finding& finding, const Program& program) {
  std::string text = signature(finding, program);
  for (const Tag& tag : kTags) {
    if (std::ranges::any_of(program.statements, tag.applies)) text += fmt::format("+{}", tag.name);
  }
  return text;
}

Tally& Tally::operator+=(const Tally& other) {
  statements += other.statements;
  refused += other.refused;
  not_run += other.not_run;
  compared += other.compared;
  skipped += other.skipped;
  with_layer_gradient += other.with_layer_gradient;
  add(ops, other.ops);
  add(contracts, other.contracts);
  add(verdicts, other.verdicts);
  return *this;
}

int64_t Tally::programs() const { return std::reduce(verdicts.begin(), verdicts.end()); }

}  // namespace gradsmith::harness
