// Judges programs in a child process, so that a subject that crashes or hangs is a finding.
#pragma once

#include <sys/types.h>

#include <chrono>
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

  void submit(const Program& program);
  // For the program submitted last. Throws if the harness or the reference broke down.
  Judgement collect(const Program& program);
  Judgement judge(const Program& program) {
    submit(program);
    return collect(program);
  }

 private:
  void start();
  int stop();
  bool wait_for_reply() const;
  Judgement broke_down(Kind kind, const Program& program);

  const Subject& subject_;
  Seconds patience_;
  Progress* progress_;  // shared with the child
  pid_t child_ = -1;
  int socket_ = -1;
};

}  // namespace gradsmith::harness
