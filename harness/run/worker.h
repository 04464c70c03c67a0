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
  Worker(const Subject& subject, Seconds patience, std::function<bool()> is_interrupted = {},
         ProgramSequence* sequence = nullptr);
  ~Worker() override;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  void submit(Order order) override;
  Result collect() override;
  // Enough to keep it busy while another worker has a long program.
  int64_t capacity() const override { return 64; }
  void start_afresh() override { child_.reset(); }

 private:
  void start();
  bool wait_for_reply();
  std::string text_of(const Order& order) const;
  Result broke_down(Kind kind, const Order& order);

  const Subject& subject_;
  Seconds patience_;
  std::function<bool()> is_interrupted_;
  Progress* progress_;  // shared with the child
  ProgramSequence* sequence_;
  size_t taught_ = 0;
  std::deque<Order> waiting_;
  std::optional<Child> child_;
};

// Workers take turns and are heard in turn, so timing cannot change the order of results.
class Pool final : public Runner {
 public:
  Pool(int jobs, const Subject& subject, Seconds patience,
       const std::function<bool()>& is_interrupted, ProgramSequence* sequence) {
    for (int i = 0; i < jobs; ++i)
      workers_.emplace_back(subject, patience, is_interrupted, sequence);
  }

  void submit(Order order) override {
    workers_[submitted_++ % workers_.size()].submit(std::move(order));
  }
  Result collect() override { return workers_[collected_++ % workers_.size()].collect(); }
  int64_t capacity() const override { return std::ssize(workers_) * workers_[0].capacity(); }

 private:
  std::deque<Worker> workers_;
  size_t submitted_ = 0;
  size_t collected_ = 0;
};

// Takes each better guess at a layer's signature, the last being the truth.
using Publish = std::function<void(const LayerSignature&)>;

// Probes in a child process. If that crashes or hangs, its latest guess serves to find out why.
// Throws InputError.
LayerSignature probe_apart(const std::function<void(const Publish&)>& probe,
                           const std::function<int()>& fork, Seconds patience);

}  // namespace gradsmith::harness
