#include "gradsmith/harness/run/worker.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <system_error>

#include "gradsmith/harness/program/text.h"
#include "gradsmith/harness/run/messages.h"

namespace gradsmith::harness {
namespace {

using nlohmann::json;
using Clock = std::chrono::steady_clock;

void serve(const Channel& parent, const Subject& subject, ProgramSequence* sequence,
           Progress& progress) {
  while (const auto message = parent.receive()) {
    parent.send(reply_from([&] {
      const json request = json::from_cbor(*message);
      if (request.contains("lessons")) learn(request["lessons"], sequence);
      return carry_out(order_in(request, subject.layer), subject, sequence, &progress);
    }));
  }
}

}  // namespace

Worker::Worker(const Subject& subject, Seconds patience, std::function<bool()> is_interrupted,
               ProgramSequence* sequence)
    : subject_(subject),
      patience_(patience),
      is_interrupted_(std::move(is_interrupted)),
      sequence_(sequence) {
  void* const page =
      mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  progress_ = new (page) Progress;
}

Worker::~Worker() {
  child_.reset();
  munmap(progress_, sizeof(Progress));
}

void Worker::start() {
  progress_->in_subject = false;
  // The fork has the corpus as it stands.
  taught_ = sequence_ != nullptr ? sequence_->corpus().size() : 0;
  child_.emplace(subject_.fork,
                 [&](const Channel& parent) { serve(parent, subject_, sequence_, *progress_); });
  // What a child that broke down had not got to.
  for (const Order& order : waiting_) child_->post(encode(message_for(order)));
}

void Worker::submit(Order order) {
  if (!child_) start();
  json request = message_for(order);
  if (order.known > taught_) request["lessons"] = lessons_for(order, sequence_, taught_);
  child_->post(encode(request));
  waiting_.push_back(std::move(order));
}

std::string Worker::text_of(const Order& order) const {
  return to_text(order.program ? *order.program : sequence_->at(order.position, order.known));
}

bool Worker::wait_for_reply() {
  // LibTorch is slow to warm up, and the checks are not a subject's doing.
  constexpr Seconds kHarnessPatience(600);
  uint64_t beats = progress_->heartbeat;
  auto last_beat = Clock::now();
  while (!child_->has_news()) {
    if (is_interrupted_ && is_interrupted_()) {
      child_.reset();
      throw Interrupted();
    }
    if (std::exchange(beats, progress_->heartbeat) != beats) last_beat = Clock::now();
    const Seconds allowed = progress_->in_subject ? patience_ : patience_ + kHarnessPatience;
    if (Clock::now() - last_beat > allowed) return false;
  }
  return true;
}

Result Worker::broke_down(Kind kind, const Order& order) {
  const std::string program = text_of(order);
  std::string cause = child_->stop();
  child_.reset();
  if (kind == Kind::Hang) cause = fmt::format("made no progress for {:g} s", patience_.count());
  if (!progress_->in_subject) {
    throw std::runtime_error(
        fmt::format("outside the subject, a worker {}. A subject that writes out of bounds can "
                    "cause that too. The program:\n{}",
                    cause, program));
  }
  Judgement judgement{.findings = {{.kind = kind,
                                    .statement = progress_->statement,
                                    .layer = subject_.black_box() ? subject_.layer->type : "",
                                    .message = "the subject " + cause}}};
  ++judgement.tally.verdicts[static_cast<size_t>(Verdict::Fail)];
  return {std::move(judgement), program};
}

Result Worker::collect() {
  if (!child_) start();
  const Order order = std::move(waiting_.front());
  waiting_.pop_front();
  if (!wait_for_reply()) return broke_down(Kind::Hang, order);
  const std::optional<std::string> message = child_->receive();
  if (!message) return broke_down(Kind::Crash, order);
  return answer_in(*message, [&] { return "on this program:\n" + text_of(order); });
}

LayerSignature probe_apart(const std::function<void(const Publish&)>& probe,
                           const std::function<int()>& fork, Seconds patience) {
  Child child(fork, [&](const Channel& parent) {
    parent.send(reply_from([&] {
      probe([&](const LayerSignature& guess) {
        parent.send(encode({{"answer", json::array({guess, *guess.black_box})}}));
      });
      return nullptr;
    }));
  });
  json latest;
  const auto signature = [&](const std::string& caveat) {
    auto layer = latest[0].get<LayerSignature>();
    auto box = std::make_shared<BlackBox>(latest[1].get<BlackBox>());
    if (!caveat.empty()) box->caveats.push_back(caveat);
    layer.black_box = std::move(box);
    return layer;
  };
  std::string cause = fmt::format("made no progress for {:g} s", patience.count());
  for (auto heard = Clock::now(); Clock::now() - heard < patience;) {
    if (!child.has_news()) continue;
    const std::optional<std::string> message = child.receive();
    if (!message) {
      cause = child.stop();
      break;
    }
    json answer = answer_in(*message, [] { return "while probing the layer"; });
    if (answer.is_null()) return signature("");
    latest = std::move(answer);
    heard = Clock::now();
  }
  if (latest.is_null()) throw InputError("the process that made the layer " + cause);
  return signature("The first calls of the layer " + cause + ", so fewer checks apply.");
}

}  // namespace gradsmith::harness
