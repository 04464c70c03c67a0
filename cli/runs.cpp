#include "gradsmith/cli/runs.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "gradsmith/cli/progress.h"
#include "gradsmith/harness/program/black_box.h"
#include "gradsmith/harness/program/text.h"
#include "gradsmith/harness/store/files.h"
#include "gradsmith/harness/store/journal.h"

namespace gradsmith::cli {

using harness::InputError;
using harness::Report;
using harness::Subject;

namespace {

volatile std::sig_atomic_t interrupted = 0;

// The first Ctrl-C ends the run with its report; a second one kills it.
void catch_one_interrupt() {
  interrupted = 0;
  std::signal(SIGINT, [](int) {
    interrupted = 1;
    std::signal(SIGINT, SIG_DFL);
  });
}

harness::Workforce workforce_for(const Arguments& arguments) {
  if (!arguments.scheduler) return {arguments.jobs};
  const bool is_python = !arguments.interpreter.empty();
  return {.cluster_client = {
              is_python ? arguments.interpreter : "python3", "-P", "-m", "gradsmith._dask",
              *arguments.scheduler,
              is_python ? "" : std::filesystem::read_symlink("/proc/self/exe").string(),
              "serve-shards", "--subject=" + arguments.subject, "--device=" + arguments.device,
              fmt::format("--timeout={}", arguments.timeout),
              fmt::format("--seed={}", arguments.seed)}};
}

void run(harness::Campaign& campaign, const Arguments& arguments, harness::Journal* journal) {
  if (journal != nullptr) journal->recall(campaign);
  const auto on_progress = [journal, bar = progress_bar()](const Report& report, double spent) {
    if (journal != nullptr) journal->note(report);
    if (bar) bar(report, spent);
  };
  if (arguments.depth > 0)
    return campaign.explore(arguments.depth, workforce_for(arguments), on_progress);
  harness::FuzzPlan plan{static_cast<uint64_t>(arguments.seed), arguments.runs,
                         harness::Seconds(arguments.time), workforce_for(arguments), on_progress};
  if (journal != nullptr) journal->resume(plan);
  campaign.fuzz(plan);
}

}  // namespace

void noting_errors(std::vector<std::string>& errors, const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    if (errors.empty() || errors.back() != error.what())
      fmt::print(stderr, "{}\n", errors.emplace_back(error.what()));
  }
}

Report search(const Subject& subject, const Arguments& arguments, const Issues& issues) {
  if (arguments.depth > 0 && subject.black_box() && subject.black_box()->is_compiler) {
    throw InputError(fmt::format("explore needs a layer, and {} has none", subject.name));
  }
  std::optional<harness::Journal> journal;
  if (arguments.out) journal.emplace(harness::Folder(*arguments.out), subject, issues);
  catch_one_interrupt();
  harness::Campaign campaign(subject, harness::Seconds(arguments.timeout),
                             [] { return interrupted != 0; });
  std::vector<std::string> errors;
  const auto conclude = [&] {
    if (journal) noting_errors(errors, [&] { journal->close(campaign.report()); });
    Report report = campaign.report();
    report.errors = errors;
    silence(report, issues);
    // An issue may lie outside the alphabet.
    if (report.exploration) report.warnings.clear();
    if (journal) journal->complete(report);
    return report;
  };
  try {
    noting_errors(errors, [&] { run(campaign, arguments, journal ? &*journal : nullptr); });
  } catch (const std::exception&) {
    // What was found before the harness broke down still stands.
    for (const auto& found : conclude().findings) fmt::print(stderr, "{}\n", to_text(found));
    throw;
  }
  return conclude();
}

Report replay(const Subject& subject, const Arguments& arguments, bool one_file) {
  std::vector<std::string> errors;
  std::vector<std::filesystem::path> files;
  for (const std::string& path : arguments.paths) {
    noting_errors(errors, [&] {
      std::ranges::move(
          one_file ? std::vector<std::filesystem::path>{path} : harness::programs_at(path),
          std::back_inserter(files));
    });
  }
  catch_one_interrupt();
  harness::Campaign campaign(subject, harness::Seconds(arguments.timeout),
                             [] { return interrupted != 0; });
  const auto on_progress = progress_bar();
  for (size_t i = 0; i < files.size() && interrupted == 0; ++i) {
    noting_errors(errors, [&] {
      campaign.replay(harness::parse_file(files[i], subject.layer), files[i].string(),
                      !one_file && harness::is_in_a_corpus(files[i]));
    });
    if (on_progress) {
      on_progress(campaign.report(),
                  static_cast<double>(i + 1) / static_cast<double>(files.size()));
    }
  }
  Report report = campaign.report();
  report.errors = std::move(errors);
  report.interrupted = interrupted != 0;
  return report;
}

}  // namespace gradsmith::cli
