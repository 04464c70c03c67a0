#include "gradsmith/user/check.h"

#include <cmath>
#include <mutex>

#include "gradsmith/harness/program/text.h"
#include "gradsmith/harness/report/known_issues.h"
#include "gradsmith/harness/store/files.h"
#include "gradsmith/harness/store/folder.h"

namespace gradsmith::user {

harness::Report check(const oracles::UserLayer& layer, harness::ReproSource source,
                      const CheckPlan& plan) {
  using harness::InputError;
  if (!std::isfinite(plan.seconds) || plan.seconds <= 0)
    throw InputError("seconds must be a positive number");
  if (plan.runs && *plan.runs < 1) throw InputError("runs must be at least 1");
  if (plan.seed < 0) throw InputError("seed must not be negative");
  const auto issues = plan.known_issues ? harness::read_known_issues(*plan.known_issues)
                                        : std::vector<harness::KnownIssue>();

  // The allocator and the generators are the process's.
  static std::mutex running;
  const std::scoped_lock lock(running);
  const Isolation isolation(layer.device);
  const harness::Subject subject = open_here(layer, std::move(source));
  harness::Campaign campaign(subject, std::nullopt);
  if (plan.corpus && std::filesystem::exists(*plan.corpus)) {
    for (const auto& file : harness::programs_under(*plan.corpus)) {
      if (campaign.report().interrupted) break;
      campaign.replay(harness::parse_file(file, subject.layer), file.string(),
                      harness::is_in_a_corpus(file));
    }
  }
  campaign.drop_repeated_findings();
  campaign.fuzz({.seed = static_cast<uint64_t>(plan.seed),
                 .runs = plan.runs,
                 .time = harness::Seconds(plan.seconds),
                 .is_punctual = true,
                 .is_guided = plan.is_guided,
                 .is_done = plan.is_done});
  harness::Report report = campaign.report();
  report.device = layer.device.str();
  silence(report, issues);
  if (!report.interrupted) require_substance(report, true);
  if (plan.corpus && !report.findings.empty()) {
    try {
      harness::prepare_folder(*plan.corpus);
      for (const auto& found : report.findings) save_finding(found, report.subject, *plan.corpus);
    } catch (const InputError& error) {
      report.warnings.emplace_back(error.what());
    }
  }
  return report;
}

}  // namespace gradsmith::user
