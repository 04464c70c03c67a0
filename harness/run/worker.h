// Judges programs in a child process, so that a subject that crashes or hangs is a finding.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "gradsmith/harness/run/child.h"
#include "gradsmith/harness/run/runner.h"

namespace gradsmith::harness {

class Worker final : public Runner {
 public:
  // `patience`: how long one op may take. A wait that `is_interrupted` throws Interrupted.
  Worker(const Subject& subject, Seconds patience, std::function<bool()> is_interrupted = {});
  ~Worker() override;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  void submit(const Program& program, Effort effort) override;
  Judgement collect() override;
  void start_afresh() override { child_.reset(); }

 private:
  void start();
  bool wait_for_reply();
  Judgement broke_down(Kind kind, std::string_view program);

  const Subject& subject_;
  Seconds patience_;
  std::function<bool()> is_interrupted_;
  Progress* progress_;  // shared with the child
  std::deque<std::string> waiting_;
  std::optional<Child> child_;
};

// Takes each better guess at a layer's signature, the last being the truth.
using Publish = std::function<void(const LayerSignature&)>;

// Probes in a child process. If that crashes or hangs, its latest guess serves to find out why.
// Throws InputError.
LayerSignature probe_apart(const std::function<void(const Publish&)>& probe,
                           const std::function<int()>& fork, Seconds patience);

}  // namespace gradsmith::harness
