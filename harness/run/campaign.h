// Many programs against one subject, summed up in a Report.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "gradsmith/harness/report/report.h"
#include "gradsmith/harness/run/triage.h"

namespace gradsmith::harness {

// Called after each program, with the part of the work that is done.
using OnProgress = std::function<void(const Report&, double)>;

struct FuzzPlan {
  uint64_t seed = 0;
  std::optional<int64_t> runs;  // without it, `time` ends the run
  Seconds time{10};
  int jobs = 1;
  OnProgress on_progress;
  // Whether reduction, too, must end within twice the time.
  bool is_punctual = false;
};

class Campaign {
 public:
  // With a patience, programs run in workers; without, in this process.
  Campaign(const Subject& subject, std::optional<Seconds> patience,
           std::function<bool()> is_interrupted = {});

  // With `runs`, the report depends on nothing but the seed, whatever the number of jobs.
  void fuzz(const FuzzPlan& plan);
  // Every history of up to `depth` statements.
  void explore(int depth, int jobs, const OnProgress& on_progress = {});
  // Every failing program is reported, reduced, under `source`.
  void replay(const Program& program, const std::string& source);
  // Leaves one finding for each signature.
  void drop_repeated_findings();

  const Report& report() const { return report_; }

 private:
  struct History {
    int reductions = 0;
    int dismissals = 0;
    int lone_differences = 0;
  };

  std::unique_ptr<Runner> new_runner() const;
  Seconds elapsed() const { return std::chrono::steady_clock::now() - start_; }
  void count(Judgement judgement);
  // `next` gives programs while there are any. After each one `go_on` says whether to hear more.
  void run_programs(int jobs, const std::function<std::optional<Program>()>& next,
                    const std::function<bool(const Program&)>& go_on);
  void take(const Program& program, Judgement judgement, const std::string& source);
  // These return whether the finding stands.
  bool keep(const Program& program, const Finding& finding, const std::string& source);
  bool keep_simplest(const Program& program, const Finding& finding, const std::string& source);

  const Subject& subject_;
  std::optional<Seconds> patience_;
  std::function<bool()> is_interrupted_;
  std::unique_ptr<Runner> runner_;
  Triage triage_;
  Report report_;
  std::map<std::string, History> histories_;  // by signature
  Seconds spent_on_findings_{0};
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace gradsmith::harness
