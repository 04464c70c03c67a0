// Judges programs in a child process, so that a subject that crashes or hangs is a finding.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <deque>
#include <string>

#include "gradsmith/harness/check/finding.h"
#include "gradsmith/harness/trace/recorder.h"
#include "gradsmith/harness/trace/session.h"

namespace gradsmith::harness {

using Seconds = std::chrono::duration<double>;

class Worker {
 public:
  // `patience`: how long one op may take.
  Worker(const Subject& subject, Seconds patience);
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // A few small programs may wait at a time, which keeps the child busy.
  void submit(const Program& program);
  // For the oldest program submitted. Throws if the harness or the reference broke down.
  Judgement collect();
  Judgement judge(const Program& program) {
    submit(program);
    return collect();
  }

 private:
  void start();
  int stop();
  bool wait_for_reply() const;
  Judgement broke_down(Kind kind, const std::string& program);

  const Subject& subject_;
  Seconds patience_;
  Progress* progress_;  // shared with the child
  std::deque<std::string> waiting_;
  pid_t child_ = -1;
  int socket_ = -1;
};

}  // namespace gradsmith::harness
