#include "gradsmith/harness/report/known_issues.h"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>

#include "gradsmith/harness/program/text.h"

namespace gradsmith::harness {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const fs::path& path, const toml::source_region& at,
                       std::string_view cause) {
  throw InputError(
      fmt::format("{}:{}:{}: {}", path.string(), at.begin.line, at.begin.column, cause));
}

KnownIssue read_issue(const fs::path& path, const toml::node& node) {
  const toml::table* table = node.as_table();
  if (table == nullptr) fail(path, node.source(), "write each issue under [[issue]]");
  for (const auto& [key, value] : *table) {
    if (key.str() == "signature" || key.str() == "reason") continue;
    fail(path, key.source(),
         fmt::format("an issue has a signature and a reason, no {}", key.str()));
  }
  const auto text = [&](const char* key) {
    std::string value = (*table)[key].value_or(std::string());
    value.erase(value.find_last_not_of(" \t\r\n") + 1);
    value.erase(0, value.find_first_not_of(" \t\r\n"));
    if (value.empty())
      fail(path, node.source(), fmt::format("the issue needs a {}, in quotes", key));
    return value;
  };
  KnownIssue issue{text("signature"), text("reason"),
                   fmt::format("{}:{}", path.string(), node.source().begin.line)};
  if (std::ranges::count(issue.signature, ':') != 4) {
    fail(path, (*table)["signature"].node()->source(),
         "a signature is kind:layer:statement:role:error, as a report prints it");
  }
  return issue;
}

}  // namespace

std::vector<KnownIssue> read_known_issues(const fs::path& path) {
  if (std::error_code error; !fs::is_regular_file(path, error)) {
    throw InputError(fmt::format("{}: there is no such file of known issues", path.string()));
  }
  toml::table file;
  try {
    file = toml::parse_file(path.string());
  } catch (const toml::parse_error& error) {
    fail(path, error.source(), error.description());
  }
  std::vector<KnownIssue> issues;
  for (const auto& [key, value] : file) {
    if (key.str() != "issue" || !value.is_array()) {
      fail(path, key.source(), "write each issue under [[issue]]");
    }
    for (const toml::node& node : *value.as_array()) issues.push_back(read_issue(path, node));
  }
  return issues;
}

bool is_known(std::string_view signature, const std::vector<KnownIssue>& issues) {
  return std::ranges::any_of(
      issues, [&](const KnownIssue& issue) { return covers(issue.signature, signature); });
}

void silence(Report& report, const std::vector<KnownIssue>& issues) {
  std::vector<bool> fired(issues.size());
  std::erase_if(report.findings, [&](const ReportedFinding& found) {
    const KnownIssue* match = nullptr;
    for (size_t i = 0; i < issues.size(); ++i) {
      if (!covers(issues[i].signature, found.signature)) continue;
      fired[i] = true;
      match = &issues[i];
    }
    if (match != nullptr) report.known.push_back({found, match->reason});
    return match != nullptr;
  });
  for (size_t i = 0; i < issues.size() && !report.interrupted; ++i) {
    if (fired[i]) continue;
    report.warnings.push_back(
        fmt::format("{}: the known issue {} did not fire; if it is fixed, remove it",
                    issues[i].place, issues[i].signature));
  }
}

}  // namespace gradsmith::harness
