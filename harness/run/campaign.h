// Many programs against one subject, summed up in a Report.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "gradsmith/harness/report/report.h"
#include "gradsmith/harness/run/worker.h"

namespace gradsmith::harness {

struct FuzzPlan {
  uint64_t seed = 0;
  std::optional<int64_t> runs;  // without it, `time` ends the run
  Seconds time{10};
  int jobs = 1;
  // After each program, with the part of the budget that is spent.
  std::function<void(const Report&, double)> on_progress;
  std::function<bool()> is_interrupted;
};

class Campaign {
 public:
  Campaign(const Subject& subject, Seconds patience);

  // With `runs`, the report depends on nothing but the seed, whatever the number of jobs.
  void fuzz(const FuzzPlan& plan);
  // Every failing program is reported, reduced, under `source`.
  void replay(const Program& program, const std::string& source);

  const Report& report() const { return report_; }

 private:
  void count(const Judgement& judgement);
  Note reduced(const Program& program, const Judgement& judgement, std::string source);
  ReportedFinding reduced(const Program& program, Finding finding, std::string source);

  const Subject& subject_;
  Seconds patience_;
  Worker worker_;
  Report report_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace gradsmith::harness
