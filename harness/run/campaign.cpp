#include "gradsmith/harness/run/campaign.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <memory>

#include "gradsmith/harness/generate/generator.h"
#include "gradsmith/harness/reduce/reducer.h"

namespace gradsmith::harness {
namespace {

constexpr int kReductionAttempts = 3000;
// Each one that succeeds waits out the whole patience.
constexpr int kHangsPerReduction = 8;
// One signature can hide several histories, and a second start can reduce further.
constexpr int kReductionsPerSignature = 3;
constexpr size_t kNotesKept = 5;
constexpr int64_t kQueueLength = 8;

}  // namespace

Campaign::Campaign(const Subject& subject, Seconds patience)
    : subject_(subject), patience_(patience), worker_(subject, patience) {
  report_.subject = subject.name;
}

void Campaign::count(const Judgement& judgement) {
  report_.tally += judgement.tally;
  report_.seconds = Seconds(std::chrono::steady_clock::now() - start_).count();
}

Note Campaign::reduced(const Program& program, const Judgement& judgement, std::string source) {
  int statement = judgement.reason_at;
  const auto still_unjudged = [&](const Program& candidate) {
    const Judgement again = worker_.judge(candidate);
    if (again.verdict != judgement.verdict || again.reason != judgement.reason) return false;
    statement = again.reason_at;
    return true;
  };
  Program smallest = reduce(program, subject_.layer, still_unjudged, kReductionAttempts);
  return {judgement.verdict, judgement.reason, statement, std::move(smallest), std::move(source)};
}

ReportedFinding Campaign::reduced(const Program& program, Finding finding, std::string source) {
  const std::string wanted = signature(finding, program);
  int hangs = 0;
  const auto still_fails = [&](const Program& candidate) {
    if (hangs >= kHangsPerReduction) return false;
    const std::optional<Finding> found = worker_.judge(candidate).finding;
    if (found && found->kind == Kind::Hang) ++hangs;
    if (!found || signature(*found, candidate) != wanted) return false;
    finding = *found;
    return true;
  };
  Program smallest = reduce(program, subject_.layer, still_fails, kReductionAttempts);
  std::string tagged = tagged_signature(finding, smallest);
  return {std::move(finding), std::move(tagged), std::move(smallest), std::move(source)};
}

void Campaign::replay(const Program& program, const std::string& source) {
  const Judgement judgement = worker_.judge(program);
  const auto at = [&](int statement) {
    if (statement < 0 || statement >= program.size()) return source;
    return fmt::format("{}:{}", source, program.statements[statement].line);
  };
  if (const auto& finding = judgement.finding) {
    report_.findings.push_back(reduced(program, *finding, at(finding->statement)));
  }
  if (!judgement.reason.empty()) {
    report_.notes.push_back({judgement.verdict, judgement.reason, judgement.reason_at, program,
                             at(judgement.reason_at)});
  }
  count(judgement);
}

void Campaign::fuzz(const FuzzPlan& plan) {
  report_.seed = plan.seed;
  std::vector<std::unique_ptr<Worker>> workers(plan.jobs);
  for (auto& worker : workers) worker = std::make_unique<Worker>(subject_, patience_);
  int64_t submitted = 0;
  const auto spent = [&] {
    if (plan.runs) return static_cast<double>(submitted) / static_cast<double>(*plan.runs);
    return (std::chrono::steady_clock::now() - start_) / plan.time;
  };
  std::map<std::string, int> reductions;
  const auto keep = [&](const Program& program, const Finding& finding, const std::string& source) {
    int& done = reductions[signature(finding, program)];
    if (++done > kReductionsPerSignature) return;
    if (finding.kind == Kind::Hang) done = kReductionsPerSignature;
    ReportedFinding found = reduced(program, finding, source);
    const auto known =
        std::ranges::find(report_.findings, found.signature, &ReportedFinding::signature);
    if (known == report_.findings.end()) {
      report_.findings.push_back(std::move(found));
    } else if (found.program.size() < known->program.size()) {
      *known = std::move(found);
    }
  };

  // Workers take turns and are heard in turn, so timing cannot change the order of results.
  std::deque<Program> running;
  for (int64_t position = 0;; ++position) {
    while (std::ssize(running) < plan.jobs * kQueueLength && (submitted == 0 || spent() < 1)) {
      running.push_back(nth_program(plan.seed, submitted, subject_.layer));
      workers[submitted++ % plan.jobs]->submit(running.back());
    }
    report_.interrupted = plan.is_interrupted && plan.is_interrupted();
    if (report_.interrupted) break;
    // What still waits when the time is up is dropped, as each could be a hang.
    if (running.empty() || (!plan.runs && position > 0 && spent() >= 1)) break;
    const Judgement judgement = workers[position % plan.jobs]->collect();
    const std::string source = fmt::format("program {}", position + 1);
    if (judgement.finding) keep(running.front(), *judgement.finding, source);
    const bool unjudged = !judgement.finding && judgement.verdict != Verdict::Pass;
    if (unjudged && report_.notes.size() < kNotesKept) {
      report_.notes.push_back(reduced(running.front(), judgement, source));
    }
    count(judgement);
    running.pop_front();
    if (plan.on_progress) plan.on_progress(report_, std::min(spent(), 1.0));
  }
}

}  // namespace gradsmith::harness
