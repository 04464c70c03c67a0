// A TOML file of findings that a team has accepted for now. docs/finding-kinds.md has the format.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "gradsmith/harness/report/report.h"

namespace gradsmith::harness {

struct KnownIssue {
  std::string signature;
  std::string reason;
  std::string place;  // file:line
};

// Throws InputError.
std::vector<KnownIssue> read_known_issues(const std::filesystem::path& path);

bool is_known(std::string_view signature, const std::vector<KnownIssue>& issues);

// Moves their findings to `report.known`, and warns of each issue that had none.
void silence(Report& report, const std::vector<KnownIssue>& issues);

}  // namespace gradsmith::harness
