// `gradsmith fuzz` against LibTorch alone, on the same programs and the same single core.
#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <sched.h>

#include <chrono>

#include "gradsmith/harness/generate/generator.h"
#include "gradsmith/harness/run/campaign.h"
#include "gradsmith/subjects/registry.h"

namespace {

using namespace gradsmith::harness;

template <class Action>
double seconds_of(Action action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return Seconds(std::chrono::steady_clock::now() - start).count();
}

// Workers inherit this.
void stay_on_one_core() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(sched_getcpu(), &cores);
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) {
    throw std::system_error(errno, std::generic_category(), "sched_setaffinity");
  }
}

nlohmann::ordered_json measure() {
  // The two sides alternate, so that a drifting clock speed hits both.
  constexpr uint64_t kRounds = 4;
  constexpr int kProgramsPerRound = 2000;
  const Subject subject = gradsmith::subjects::impl_subject();
  double harness_seconds = 0;
  double libtorch_seconds = 0;
  int64_t statements = 0;
  for (uint64_t seed = 0; seed < kRounds; ++seed) {
    std::vector<Program> programs;
    programs.reserve(kProgramsPerRound);
    for (int i = 0; i < kProgramsPerRound; ++i) programs.push_back(nth_program(seed, i));
    libtorch_seconds += seconds_of([&] {
      for (const Program& program : programs) run_unwatched(program, subject.reference);
    });
    Campaign campaign(subject, Seconds(60));
    harness_seconds += seconds_of([&] { campaign.fuzz({seed, kProgramsPerRound}); });
    if (!campaign.report().findings.empty()) throw std::runtime_error(to_text(campaign.report()));
    statements += campaign.report().tally.statements;
  }
  return {{"programs", kRounds * kProgramsPerRound},
          {"statements", statements},
          {"harness_seconds", harness_seconds},
          {"libtorch_seconds", libtorch_seconds},
          {"statements_per_second", static_cast<double>(statements) / harness_seconds},
          {"overhead", harness_seconds / libtorch_seconds}};
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("The speed of the harness", "scripts/bench harness");
  bool as_json = false;
  app.add_flag("--json", as_json, "Print one JSON object");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  stay_on_one_core();
  const nlohmann::ordered_json figures = measure();
  if (as_json) {
    fmt::print("{}\n", figures.dump(2));
  } else {
    for (const auto& [name, value] : figures.items()) {
      fmt::print("{:24}{:g}\n", name, value.get<double>());
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 3;
}
