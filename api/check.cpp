#include "gradsmith/user/check.h"

#include "gradsmith/api/adapter.h"
#include "gradsmith/harness/program/text.h"

namespace gradsmith {
namespace {

std::vector<detail::Registration>& registry() {
  static std::vector<detail::Registration> all;
  return all;
}

}  // namespace

bool detail::add_registration(const Registration& registration) {
  registry().push_back(registration);
  return true;
}

const std::vector<detail::Registration>& detail::registrations() { return registry(); }

Report detail::check(const Check& what, const std::string& name) {
  user::CheckPlan plan{what.seconds, what.runs, what.seed};
  if (!what.known_issues.empty()) plan.known_issues = what.known_issues;
  if (!what.corpus.empty()) plan.corpus = what.corpus;
  try {
    const harness::Report inner =
        user::check(Access::layer(what, name), Access::source(what), plan);
    Report report{
        {}, inner.warnings, inner.tally.programs(), inner.tally.statements, to_text(inner)};
    for (const harness::ReportedFinding& found : inner.findings) {
      report.findings.push_back({std::string(to_text(found.finding.kind)), found.signature,
                                 found.finding.message, to_text(found.program), found.repro,
                                 found.needs_earlier_programs});
    }
    return report;
  } catch (const harness::InputError& error) {
    throw UsageError(error.what());
  }
}

Report check(const Check& what) { return detail::check(what, ""); }

}  // namespace gradsmith
