#include "gradsmith/harness/check/memory_check.h"

#include <fmt/format.h>

#include <algorithm>

namespace gradsmith::harness {
namespace {

struct Culprit {
  int statement;
  int64_t bytes;
};

// The first statement that allocated such a block, and the bytes of all its blocks like it.
template <class Predicate>
std::optional<Culprit> first_culprit(const Trace& trace, Predicate is_at_fault) {
  std::optional<Culprit> culprit;
  for (const Block& block : trace.blocks) {
    if (block.bytes == 0 || (culprit && block.born != culprit->statement) || !is_at_fault(block)) {
      continue;
    }
    culprit = {block.born, block.bytes + (culprit ? culprit->bytes : 0)};
  }
  return culprit;
}

bool drops_a_graph(const Statement& s) { return s.op == Op::Del || s.op == Op::DetachInPlace; }

bool is_call(const Program& program, int statement) {
  return statement < program.size() && program.statements[statement].op == Op::Call;
}

// A leak holds on to much else, so a block that a call made is the better clue.
template <class Predicate>
std::optional<Culprit> first_leak(const Program& program, const Trace& trace, Predicate is_leaked) {
  const auto in_call = first_culprit(
      trace, [&](const Block& block) { return is_call(program, block.born) && is_leaked(block); });
  return in_call ? in_call : first_culprit(trace, is_leaked);
}

Finding found(Kind kind, const Program& program, int call, std::string role, std::string message) {
  return {.kind = kind,
          .statement = call,
          .layer = is_call(program, call)
                       ? program.layers[program.statements[call].layer.id].signature.type
                       : "",
          .role = std::move(role),
          .message = std::move(message)};
}

// Blames the first call that could have got hold of the block.
Finding leak(Kind kind, const Program& program, Culprit culprit, std::string role,
             std::string_view fate) {
  int call = std::min(culprit.statement, program.size());
  while (call < program.size() && !is_call(program, call)) ++call;
  return found(kind, program, call, std::move(role),
               fmt::format("{} bytes allocated by statement {} {}", culprit.bytes,
                           std::min(culprit.statement, program.size()) + 1, fate));
}

}  // namespace

std::optional<Finding> check_retention(const Program& program, const Model& model,
                                       const std::map<int, int>& released, const Trace& subject,
                                       bool persistent_state) {
  const int end = program.size();
  // A cache may share a block between calls, and then a later call's graph is what holds it.
  int last_pending = -1;
  for (int index = 0; persistent_state && index < end; ++index) {
    if (is_call(program, index) && model.is_pending(index)) last_pending = index;
  }
  const auto culprit = first_culprit(subject, [&](const Block& block) {
    const auto pass = released.find(block.born);
    return pass != released.end() && !block.is_result && block.died > pass->second &&
           !model.is_shared(block.born) && block.born > last_pending &&
           (block.died == end ||
            (block.died < end && drops_a_graph(program.statements[block.died])));
  });
  if (!culprit) return std::nullopt;
  const int call = culprit->statement;
  Finding finding =
      found(Kind::MemoryRetained, program, call, "saved",
            fmt::format("{} bytes allocated by statement {} outlive this backward, "
                        "and are freed only when {} is dropped",
                        culprit->bytes, call + 1, program.statements[call].results[0].text));
  finding.statement = released.at(call);
  return finding;
}

std::optional<Finding> check_leaks(const Program& program, const Trace& subject,
                                   bool persistent_state) {
  const auto never_freed = [](const Block& block) { return block.died == Block::kNever; };
  if (const auto culprit = first_leak(program, subject, never_freed)) {
    return leak(Kind::MemoryLeaked, program, *culprit, "unowned",
                "are still alive after every tensor and layer was dropped");
  }
  const auto kept = first_leak(program, subject, [&](const Block& block) {
    return block.died > program.size() &&
           (block.born >= program.size() || !program.statements[block.born].is_declaration());
  });
  if (!kept) return std::nullopt;
  if (!persistent_state) {
    return leak(Kind::MemoryLeaked, program, *kept, "kept",
                "are still alive with only the layers held");
  }
  const std::vector<int64_t>& rounds = subject.bytes_by_round;
  if (rounds.size() < kGrowthRounds || rounds.back() <= rounds[rounds.size() - 2]) {
    return std::nullopt;
  }
  return leak(Kind::MemoryGrowth, program, *kept, "kept",
              fmt::format("are kept by a layer, and run {} of the program still adds {} more",
                          rounds.size(), rounds.back() - rounds[rounds.size() - 2]));
}

}  // namespace gradsmith::harness
