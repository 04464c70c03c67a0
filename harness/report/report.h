// The outcome of a run, and its text and JSON forms.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gradsmith/harness/check/finding.h"

namespace gradsmith::harness {

struct ReportedFinding {
  Finding finding;  // in `program`
  std::string signature;
  Program program;  // reduced
  std::string source;
};

// A program that could not be judged, or a replayed one that passed by raising on both sides.
struct Note {
  Verdict verdict;
  std::string reason;
  int statement;  // that the reason is about, or -1
  Program program;
  std::string source;
};

struct Report {
  std::string subject;
  std::string device = "cpu";
  std::optional<uint64_t> seed;
  double seconds = 0;
  Tally tally;
  std::vector<ReportedFinding> findings;
  bool interrupted = false;
  std::vector<Note> notes;
  std::vector<std::string> errors;  // what was wrong with the input
};

// The program with numbered statements, the one at fault marked, and what went wrong there.
std::string to_text(const ReportedFinding& found);
// A `.grad` file that replays the finding and says what it is.
std::string to_grad_file(const ReportedFinding& found, const std::string& subject);
std::string to_text(const Report& report);
std::string to_json(const Report& report);

}  // namespace gradsmith::harness
