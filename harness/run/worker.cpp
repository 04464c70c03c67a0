#include "gradsmith/harness/run/worker.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>

#include "gradsmith/harness/check/check.h"
#include "gradsmith/harness/program/text.h"

namespace gradsmith::harness {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, kind, statement, layer, role, error, message)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tally, statements, refused, not_run, compared, skipped,
                                   with_layer_gradient, ops, contracts, verdicts)

namespace {

using nlohmann::json;

[[noreturn]] void system_failure(const char* what) {
  throw std::system_error(errno, std::generic_category(), what);
}

// A message is its length and then its bytes. A dead peer shows when the reply is read.
void send_message(int socket, std::string_view message) {
  const uint64_t length = message.size();
  std::string bytes(reinterpret_cast<const char*>(&length), sizeof length);
  bytes += message;
  for (size_t sent = 0; sent < bytes.size();) {
    const ssize_t count = send(socket, bytes.data() + sent, bytes.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    if (count > 0) sent += count;
  }
}

bool receive_bytes(int socket, void* to, size_t size) {
  for (size_t received = 0; received < size;) {
    const ssize_t count = recv(socket, static_cast<char*>(to) + received, size - received, 0);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) received += count;
  }
  return true;
}

std::optional<std::string> receive_message(int socket) {
  uint64_t length = 0;
  if (!receive_bytes(socket, &length, sizeof length)) return std::nullopt;
  std::string message(length, '\0');
  if (!receive_bytes(socket, message.data(), length)) return std::nullopt;
  return message;
}

json reply_to(const std::string& text, const Subject& subject, Progress& progress) {
  try {
    const Judgement judgement = judge(parse(text, subject.layer), subject, &progress);
    json reply{{"verdict", judgement.verdict},
               {"reason", judgement.reason},
               {"reason_at", judgement.reason_at},
               {"tally", judgement.tally}};
    if (judgement.finding) reply["finding"] = *judgement.finding;
    return reply;
  } catch (const InputError& error) {
    return {{"bad_input", error.what()}};
  } catch (const std::exception& error) {
    return {{"failure", error.what()}};
  }
}

[[noreturn]] void serve(int socket, const Subject& subject, Progress& progress) noexcept {
  // Ctrl-C is the parent's to handle, and what a subject prints must stay out of a JSON report.
  std::signal(SIGINT, SIG_IGN);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  while (const auto text = receive_message(socket)) {
    std::string reply;
    json::to_cbor(reply_to(*text, subject, progress), reply);
    send_message(socket, reply);
  }
  _exit(0);
}

}  // namespace

Worker::Worker(const Subject& subject, Seconds patience) : subject_(subject), patience_(patience) {
  void* const page =
      mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) system_failure("mmap");
  progress_ = new (page) Progress;
}

Worker::~Worker() {
  if (child_ > 0) stop();
  munmap(progress_, sizeof(Progress));
}

void Worker::start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) system_failure("socketpair");
  std::fflush(nullptr);
  progress_->in_subject = false;
  child_ = fork();
  if (child_ < 0) system_failure("fork");
  close(ends[child_ == 0 ? 0 : 1]);
  socket_ = ends[0];
  if (child_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    serve(ends[1], subject_, *progress_);
  }
  // What a child that broke down had not got to.
  for (const std::string& program : waiting_) send_message(socket_, program);
}

int Worker::stop() {
  int status = 0;
  kill(child_, SIGKILL);
  waitpid(std::exchange(child_, -1), &status, 0);
  close(socket_);
  return status;
}

void Worker::submit(const Program& program) {
  if (child_ < 0) start();
  send_message(socket_, waiting_.emplace_back(to_text(program)));
}

bool Worker::wait_for_reply() const {
  // LibTorch is slow to warm up, and the checks are not a subject's doing.
  constexpr Seconds kHarnessPatience(600);
  constexpr int kPollMilliseconds = 50;
  using Clock = std::chrono::steady_clock;
  uint64_t beats = progress_->heartbeat;
  auto last_beat = Clock::now();
  pollfd reply{socket_, POLLIN, 0};
  while (poll(&reply, 1, kPollMilliseconds) <= 0) {
    if (std::exchange(beats, progress_->heartbeat) != beats) last_beat = Clock::now();
    const Seconds allowed = progress_->in_subject ? patience_ : patience_ + kHarnessPatience;
    if (Clock::now() - last_beat > allowed) return false;
  }
  return true;
}

Judgement Worker::broke_down(Kind kind, const std::string& program) {
  const int status = stop();
  std::string cause = fmt::format("made no progress for {:g} s", patience_.count());
  if (kind == Kind::Crash) {
    cause = WIFSIGNALED(status) ? fmt::format("died of signal {} ({})", WTERMSIG(status),
                                              strsignal(WTERMSIG(status)))
                                : fmt::format("exited with status {}", WEXITSTATUS(status));
  }
  if (!progress_->in_subject) {
    throw std::runtime_error(
        fmt::format("outside the subject, a worker {} on this program:\n{}", cause, program));
  }
  Judgement judgement{
      .verdict = Verdict::Fail,
      .finding = Finding{
          .kind = kind, .statement = progress_->statement, .message = "the subject " + cause}};
  ++judgement.tally.verdicts[static_cast<size_t>(Verdict::Fail)];
  return judgement;
}

Judgement Worker::collect() {
  if (child_ < 0) start();
  const std::string program = std::move(waiting_.front());
  waiting_.pop_front();
  if (!wait_for_reply()) return broke_down(Kind::Hang, program);
  const std::optional<std::string> message = receive_message(socket_);
  if (!message) return broke_down(Kind::Crash, program);
  const json reply = json::from_cbor(*message);
  if (reply.contains("bad_input")) throw InputError(reply["bad_input"].get<std::string>());
  if (reply.contains("failure")) {
    throw std::runtime_error(
        fmt::format("{}, on this program:\n{}", reply["failure"].get<std::string>(), program));
  }
  Judgement judgement{.verdict = reply["verdict"],
                      .reason = reply["reason"],
                      .reason_at = reply["reason_at"],
                      .tally = reply["tally"]};
  if (reply.contains("finding")) judgement.finding = reply["finding"].get<Finding>();
  return judgement;
}

}  // namespace gradsmith::harness
