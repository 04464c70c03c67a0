// Internal: the command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gradsmith::cli {

enum Exit : uint8_t { kClean, kFindings, kBadInput, kHarnessFailed };

struct Arguments {
  std::string command;
  std::string subject;
  std::string device = "cpu";
  bool json = false;
  double timeout = 20;
  double time = 10;
  std::optional<int64_t> runs;
  int64_t seed = 0;
  int jobs = 1;
  int depth = 0;
  std::optional<std::string> out;
  std::optional<std::string> known_issues;
  std::optional<std::string> scheduler;
  std::optional<std::string> junit;
  std::optional<std::string> html;
  std::string language;
  std::vector<std::string> paths;
  std::string interpreter;  // the Python that runs this command, if one does
};

// Returns an exit code if there is nothing more to do, as after --help.
std::optional<Exit> parse_arguments(int argc, const char* const* argv, Arguments& arguments);

}  // namespace gradsmith::cli
