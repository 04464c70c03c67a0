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

Finding found(Kind kind, const Program& program, int statement, int maker, std::string role,
              std::string message) {
  const int layer = maker < program.size() ? program.statements[maker].layer.id : -1;
  return {.kind = kind,
          .statement = statement,
          .layer = layer < 0 ? "" : program.layers[layer].signature.type,
          .role = std::move(role),
          .message = std::move(message)};
}

}  // namespace

std::optional<Finding> check_memory(const Program& program, const Model& model,
                                    const std::map<int, int>& released, const Trace& subject,
                                    bool persistent_state) {
  const int end = program.size();
  // A cache may share a block between calls, and then a later call's graph is what holds it.
  int last_pending = -1;
  for (int index = 0; persistent_state && index < end; ++index) {
    if (program.statements[index].op == Op::Call && model.is_pending(index)) last_pending = index;
  }
  const auto is_retained = [&](const Block& block) {
    const auto pass = released.find(block.born);
    return pass != released.end() && !block.is_result && block.died > pass->second &&
           block.died <= end && !model.is_shared(block.born) && block.born > last_pending &&
           (block.died == end || program.statements[block.died].op == Op::Del);
  };
  if (const auto culprit = first_culprit(subject, is_retained)) {
    const int pass = released.at(culprit->statement);
    return found(Kind::MemoryRetained, program, pass, culprit->statement, "saved",
                 fmt::format("{} bytes allocated by statement {} outlive this backward, and are "
                             "freed only when {} is dropped",
                             culprit->bytes, culprit->statement + 1,
                             program.statements[culprit->statement].results[0].text));
  }

  const auto never_freed = [](const Block& block) { return block.died == Block::kNever; };
  if (const auto culprit = first_culprit(subject, never_freed)) {
    const int maker = std::min(culprit->statement, end);
    return found(Kind::MemoryLeaked, program, maker, maker, "unowned",
                 fmt::format("{} bytes allocated by statement {} are still alive after every "
                             "tensor and layer was dropped",
                             culprit->bytes, maker + 1));
  }

  const auto kept_by_layer = [&](const Block& block) {
    return block.died > end &&
           (block.born >= end || !program.statements[block.born].is_declaration());
  };
  const std::vector<int64_t>& rounds = subject.bytes_by_round;
  const bool grows = rounds.size() >= kGrowthRounds && rounds.back() > rounds[rounds.size() - 2];
  const auto culprit = first_culprit(subject, kept_by_layer);
  if (!culprit || (persistent_state && !grows)) return std::nullopt;
  const int maker = std::min(culprit->statement, end);
  if (persistent_state) {
    return found(Kind::MemoryGrowth, program, maker, maker, "kept",
                 fmt::format("a layer keeps what statement {} allocates: {} more bytes with each "
                             "repeat of the program, {} after {} repeats",
                             maker + 1, rounds.back() - rounds[rounds.size() - 2], rounds.back(),
                             rounds.size()));
  }
  return found(Kind::MemoryLeaked, program, maker, maker, "kept",
               fmt::format("{} bytes allocated by statement {} are still alive with only the "
                           "layers held; a cache kept on purpose needs the trait persistent_state",
                           culprit->bytes, maker + 1));
}

}  // namespace gradsmith::harness
