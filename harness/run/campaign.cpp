#include "gradsmith/harness/run/campaign.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "gradsmith/harness/generate/sequence.h"
#include "gradsmith/harness/program/black_box.h"
#include "gradsmith/harness/program/text.h"
#include "gradsmith/harness/run/worker.h"

namespace gradsmith::harness {
namespace {

// One signature can hide several histories, and a second start can reduce further.
constexpr int kReductionsPerSignature = 3;
constexpr int kBlackBoxReductionsPerSignature = 12;
// A fault that needs a long history is slow to reduce, and each such stretch counts as one more.
constexpr int kStatementsPerReduction = 10;
// A history that only looks like growth is slow to tell from it.
constexpr int kGrowthDismissals = 2;
// A difference in values that does not recur may be chance, as with atomic sums.
constexpr int kLoneDifferences = 3;
constexpr size_t kNotesKept = 5;
constexpr int64_t kQueueLength = 8;
// A slow layer gets this many programs past its budget to show one gradient.
constexpr int64_t kProgramsForAGradient = 100;
// In units of a punctual run's time.
constexpr double kSearchLimit = 1.4;
constexpr double kReductionLimit = 1.6;

}  // namespace

Campaign::Campaign(const Subject& subject, std::optional<Seconds> patience,
                   std::function<bool()> is_interrupted)
    : subject_(subject),
      patience_(patience),
      is_interrupted_(std::move(is_interrupted)),
      runner_(new_runner()),
      triage_(subject, *runner_, is_interrupted_) {
  report_.subject = subject.name;
  if (const BlackBox* box = subject.black_box()) {
    report_.caveats = box->caveats;
    report_.compiles = box->is_compiler;
  }
}

std::unique_ptr<Runner> Campaign::new_runner() const {
  if (!patience_) return std::make_unique<InProcess>(subject_);
  return std::make_unique<Worker>(subject_, *patience_, is_interrupted_);
}

void Campaign::count(Judgement judgement) {
  judgement.tally.verdicts = {};
  ++judgement.tally.verdicts[static_cast<size_t>(judgement.outcome())];
  report_.tally += judgement.tally;
  report_.seconds = elapsed().count();
  report_.interrupted = triage_.was_interrupted();
}

void Campaign::replay(const Program& program, const std::string& source) {
  Judgement judgement;
  try {
    judgement = runner_->judge(program);
  } catch (const Interrupted&) {
    report_.interrupted = true;
    return;
  }
  const auto at = [&](int statement) {
    if (statement < 0 || statement >= program.size()) return source;
    return fmt::format("{}:{}", source, program.statements[statement].line);
  };
  std::erase_if(judgement.findings, [&](const Finding& finding) {
    auto found = triage_.establish(program, finding, at(finding.statement));
    if (found) report_.findings.push_back(std::move(*found));
    return !found;
  });
  if (!judgement.reason.empty() && judgement.findings.empty()) {
    report_.notes.push_back({judgement.verdict, judgement.reason, judgement.reason_at, program,
                             at(judgement.reason_at)});
  }
  count(std::move(judgement));
}

void Campaign::drop_repeated_findings() {
  std::set<std::string> seen;
  std::erase_if(report_.findings,
                [&](const ReportedFinding& found) { return !seen.insert(found.signature).second; });
}

bool Campaign::keep(const Program& program, const Finding& finding, const std::string& source) {
  int& done = histories_[signature(finding, program)].reductions;
  if (++done > kReductionsPerSignature) return true;
  if (finding.kind == Kind::Hang) done = kReductionsPerSignature;
  ReportedFinding found = triage_.establish(program, finding, source).value();
  const auto known =
      std::ranges::find(report_.findings, found.signature, &ReportedFinding::signature);
  if (known == report_.findings.end()) {
    report_.findings.push_back(std::move(found));
  } else if (found.program.size() < known->program.size()) {
    *known = std::move(found);
  }
  return true;
}

// A history that has all the tags of a finding, and more, is taken for the same fault. So runs on
// any seed end up with the same signatures, which a file of known issues relies on.
bool Campaign::keep_simplest(const Program& program, const Finding& finding,
                             const std::string& source) {
  std::vector<ReportedFinding>& findings = report_.findings;
  const auto is_covered = [&](const std::string& tagged) {
    return std::ranges::any_of(
        findings, [&](const ReportedFinding& known) { return covers(known.signature, tagged); });
  };
  if (is_covered(tagged_signature(finding, program))) return true;
  const std::string plain = signature(finding, program);
  const auto is_like_it = [&](const ReportedFinding& known) {
    return covers(plain, known.signature);
  };
  const bool has_one_like_it = std::ranges::any_of(findings, is_like_it);
  History& history = histories_[plain];
  if (finding.kind == Kind::MemoryGrowth && history.dismissals >= kGrowthDismissals) return false;
  const int allowed = finding.kind == Kind::Hang ? 1 : kBlackBoxReductionsPerSignature;
  if (has_one_like_it && (history.reductions >= allowed || triage_.is_out_of_time())) return true;

  std::optional<ReportedFinding> found = triage_.establish(program, finding, source);
  if (found && found->needs_earlier_programs && is_about_numbers(finding) &&
      ++history.lone_differences < kLoneDifferences) {
    return false;
  }
  if (!found) {
    ++history.dismissals;
    return false;
  }
  history.reductions += 1 + found->program.size() / kStatementsPerReduction;
  // The tags of a program that is not fully reduced say little.
  if (has_one_like_it && (!found->is_reduced || is_covered(found->signature))) return true;
  std::erase_if(findings, [&](const ReportedFinding& known) {
    return covers(found->signature, known.signature) || (is_like_it(known) && !known.is_reduced);
  });
  findings.push_back(std::move(*found));
  return true;
}

void Campaign::take(const Program& program, Judgement judgement, const std::string& source) {
  const Seconds before = elapsed();
  std::erase_if(judgement.findings, [&](const Finding& finding) {
    return !(program.black_box ? keep_simplest(program, finding, source)
                               : keep(program, finding, source));
  });
  const bool is_news = judgement.outcome() > Verdict::Fail && report_.notes.size() < kNotesKept &&
                       (!program.black_box ||
                        (judgement.verdict == Verdict::Unsupported &&
                         std::ranges::count(report_.notes, judgement.reason, &Note::reason) == 0));
  if (is_news) report_.notes.push_back(triage_.note(program, judgement, source));
  spent_on_findings_ += elapsed() - before;
  count(std::move(judgement));
}

void Campaign::run_programs(int jobs, const std::function<std::optional<Program>()>& next,
                            const std::function<bool(const Program&)>& go_on) try {
  std::vector<std::unique_ptr<Runner>> runners(jobs);
  for (auto& runner : runners) runner = new_runner();

  // Runners take turns and are heard in turn, so timing cannot change the order of results.
  std::deque<Program> running;
  const int64_t queue_length = patience_ ? jobs * kQueueLength : 1;
  int64_t submitted = 0;
  for (int64_t position = 0; !report_.interrupted; ++position) {
    while (std::ssize(running) < queue_length) {
      std::optional<Program> program = next();
      if (!program) break;
      runners[submitted++ % jobs]->submit(running.emplace_back(std::move(*program)), Effort::Quick);
    }
    if (is_interrupted_ && is_interrupted_()) throw Interrupted();
    if (running.empty()) break;
    take(running.front(), runners[position % jobs]->collect(),
         fmt::format("program {}", position + 1));
    if (!go_on(running.front())) break;
    running.pop_front();
  }
} catch (const Interrupted&) {
  report_.interrupted = true;
}

void Campaign::fuzz(const FuzzPlan& plan) {
  report_.seed = plan.seed;
  if (plan.is_punctual && !plan.runs) triage_.finish_within(plan.time * kReductionLimit);
  const Seconds began = plan.is_punctual ? elapsed() : Seconds(0);
  int64_t submitted = 0;
  int64_t heard = 0;
  const auto spent = [&] {
    if (plan.runs) return static_cast<double>(submitted) / static_cast<double>(*plan.runs);
    const double all = (elapsed() - began) / plan.time;
    return plan.is_punctual ? std::max(all - spent_on_findings_ / plan.time, all / kSearchLimit)
                            : all;
  };
  const auto wants_more_than = [&](int64_t programs) {
    const bool lacks_a_gradient =
        !plan.runs && subject_.black_box() && programs < kProgramsForAGradient &&
        report_.tally.with_layer_gradient == 0 && report_.findings.empty();
    return programs == 0 || spent() < 1 || lacks_a_gradient;
  };
  ProgramSequence sequence(plan.seed, subject_.layer);
  const auto next = [&]() -> std::optional<Program> {
    if (!wants_more_than(submitted)) return std::nullopt;
    ++submitted;
    return sequence.next();
  };
  run_programs(plan.jobs, next, [&](const Program&) {
    if (plan.on_progress) plan.on_progress(report_, std::min(spent(), 1.0));
    // What still waits when the time is up is dropped, as each could be a hang.
    return plan.runs || wants_more_than(++heard);
  });
}

void Campaign::explore(int depth, int jobs, const OnProgress& on_progress) {
  Explorer explorer(subject_.layer, depth);
  Exploration& explored = report_.exploration.emplace(
      Exploration{depth, "", {kAlphabet.begin(), kAlphabet.end()}, std::vector<int64_t>(depth)});
  const auto next = [&] { return explorer.next(); };
  run_programs(jobs, next, [&](const Program& program) {
    if (explored.layer.empty()) explored.layer = to_text(program.statements[0]);
    explored.complete_depth = history_length(program) - 1;
    ++explored.histories[explored.complete_depth];
    if (on_progress) on_progress(report_, explorer.share_done());
    return true;
  });
  if (!report_.interrupted) explored.complete_depth = depth;
}

}  // namespace gradsmith::harness
