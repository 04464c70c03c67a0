#include "gradsmith/harness/run/profile.h"

#include "gradsmith/harness/program/black_box.h"
#include "gradsmith/harness/run/child.h"
#include "gradsmith/harness/trace/player.h"

namespace gradsmith::harness {
namespace {

void play(const Program& program, const Backend& backend, const Channel& parent) {
  const ProgramData data = data_for(program);
  const std::unique_ptr<Session> session = backend(program, nullptr);
  Player player(program, *session);
  for (int index = 0; index < program.size(); ++index) {
    session->set_clock(index);
    if (Step step; player.can_play(index)) player.play(index, data[index], step);
    parent.send(std::to_string(session->live_bytes()));
  }
  player.drop_tensors();
  parent.send(std::to_string(session->live_bytes()));
}

// In a process of its own, as the program is one that goes wrong.
std::vector<int64_t> live_bytes(const Program& program, const Subject& subject,
                                const Backend& backend, Seconds patience) {
  Child child(subject.fork, [&](const Channel& parent) {
    try {
      play(program, backend, parent);
    } catch (const std::exception&) {
      return;
    }
  });
  std::vector<int64_t> bytes;
  using Clock = std::chrono::steady_clock;
  for (auto heard = Clock::now(); Clock::now() - heard < patience;) {
    if (!child.has_news()) continue;
    const std::optional<std::string> message = child.receive();
    if (!message) break;
    bytes.push_back(std::stoll(*message));
    heard = Clock::now();
  }
  return bytes;
}

}  // namespace

MemoryProfile profile_memory(const Program& program, const Subject& subject, Seconds patience) {
  const BlackBox* box = subject.black_box();
  const Backend oracle =
      box != nullptr ? subject.oracle({.replay = !box->has_reference}) : subject.reference;
  return {live_bytes(program, subject, subject.backend, patience),
          live_bytes(program, subject, oracle, patience)};
}

}  // namespace gradsmith::harness
