// Where programs are judged: in this process, or in a Worker's.
#pragma once

#include <chrono>
#include <deque>
#include <utility>

#include "gradsmith/harness/check/judge.h"

namespace gradsmith::harness {

using Seconds = std::chrono::duration<double>;

class Runner {
 public:
  virtual ~Runner() = default;
  // A few small programs may wait at a time.
  virtual void submit(const Program& program, Effort effort) = 0;
  // For the oldest program submitted. Throws if the harness or the reference broke down.
  virtual Judgement collect() = 0;
  // Forgets, if it can, what earlier programs left in global state. Nothing may be waiting.
  virtual void start_afresh() {}

  Judgement judge(const Program& program, Effort effort = Effort::Thorough) {
    submit(program, effort);
    return collect();
  }
};

class InProcess final : public Runner {
 public:
  explicit InProcess(const Subject& subject) : subject_(subject) {}
  void submit(const Program& program, Effort effort) override {
    waiting_.emplace_back(program, effort);
  }
  Judgement collect() override {
    const auto [program, effort] = std::move(waiting_.front());
    waiting_.pop_front();
    return harness::judge(program, subject_, nullptr, effort);
  }

 private:
  const Subject& subject_;
  std::deque<std::pair<Program, Effort>> waiting_;
};

}  // namespace gradsmith::harness
