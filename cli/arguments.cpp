#include "gradsmith/cli/arguments.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

namespace gradsmith::cli {
namespace {

// CLI11's own ranges let NaN through, and print the limits of the type.
CLI::Validator number_in(double low, double high) {
  return {[=](std::string& text) {
            // CLI11 would read 010 as octal.
            while (text.size() > 1 && text[0] == '0' && std::isdigit(text[1]) != 0)
              text.erase(0, 1);
            double value = 0;
            const bool valid =
                CLI::detail::lexical_cast(text, value) && value >= low && value <= high;
            return valid ? "" : fmt::format("{} is not a number from {} to {}", text, low, high);
          },
          ""};
}

// An unset variable in a script would otherwise switch the option off in silence.
std::string refuse_empty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

void define(CLI::App& app, Arguments& arguments) {
  constexpr double kYear = 365 * 24 * 3600;
  app.require_subcommand(0, 1);
  app.set_version_flag("--version", "gradsmith " GRADSMITH_VERSION);
  app.footer("Exit codes: 0 clean, 1 findings, 2 bad usage or input, 3 the harness failed.");
  const auto command = [&](const char* name, const char* summary) {
    CLI::App* sub = app.add_subcommand(name, summary);
    sub->add_option("--subject", arguments.subject,
                    "What to test: FILE.py:NAME, or one of `gradsmith subjects`")
        ->capture_default_str();
    sub->add_option("--device", arguments.device, "Where the subject runs")
        ->check(CLI::IsMember({"cpu", "cuda"}))
        ->capture_default_str();
    sub->add_flag("--json", arguments.json, "Print the report as one JSON object");
    sub->add_option("--timeout", arguments.timeout,
                    "Seconds that one op may take before it is a hang")
        ->transform(number_in(0.1, kYear))
        ->capture_default_str();
    return sub;
  };

  CLI::App* fuzz = command("fuzz", "Check generated programs");
  CLI::Option* time = fuzz->add_option("--time", arguments.time, "Seconds to run for")
                          ->transform(number_in(0.001, kYear))
                          ->capture_default_str();
  fuzz->add_option("--runs", arguments.runs, "Number of programs")
      ->transform(number_in(1, 1e15))
      ->excludes(time);
  fuzz->add_option("--seed", arguments.seed, "Chooses the programs")
      ->transform(number_in(0, 9e18))
      ->capture_default_str();
  CLI::App* explore = command("explore", "Check every history up to a length");
  explore->add_option("--depth", arguments.depth, "Statements in the longest")
      ->transform(number_in(1, 10))
      ->required();
  const auto add_jobs = [&](CLI::App* sub) {
    return sub->add_option("--jobs", arguments.jobs, "Worker processes")
        ->transform(number_in(1, 256))
        ->capture_default_str();
  };
  for (CLI::App* sub : {fuzz, explore}) {
    CLI::Option* jobs = add_jobs(sub);
    sub->add_option("--scheduler", arguments.scheduler,
                    "Address of a Dask scheduler, whose workers run the programs")
        ->excludes(jobs);
    sub->add_option("--out", arguments.out,
                    "Campaign folder for the findings and the corpus; a rerun resumes");
  }

  CLI::App* replay = command("replay", "Check .grad files, or the folders that hold them");
  replay->add_option("PATH", arguments.paths)->required();
  for (CLI::App* sub : {fuzz, explore, replay}) {
    sub->add_option("--known-issues", arguments.known_issues, "TOML file of findings to silence");
    sub->add_option("--junit", arguments.junit, "File that gets the report as JUnit XML");
    sub->add_option("--html", arguments.html, "File that gets the report as one HTML page");
  }
  CLI::App* repro = command("repro", "Print a file's finding as a program in plain PyTorch");
  repro->add_option("FILE", arguments.paths)->expected(1)->required();
  repro->add_option("--lang", arguments.language, "Must be the layer's own, which is the default")
      ->check(CLI::IsMember({"python", "cpp"}));
  command("reduce", "Print the smallest program that still shows a file's finding")
      ->add_option("FILE", arguments.paths)
      ->expected(1)
      ->required();
  CLI::App* merge = app.add_subcommand("merge", "Add campaign folders to another");
  merge->add_option("DIR", arguments.paths)->required();
  merge->add_option("--out", arguments.out, "The folder that gets them")->required();
  merge->add_flag("--json", arguments.json, "Print its totals as one JSON object");
  CLI::App* minimise =
      command("minimise", "Remove the programs that a campaign's corpus can do without");
  minimise->alias("minimize")->add_option("DIR", arguments.paths)->expected(1)->required();
  add_jobs(minimise);
  // Internal: what a cluster's workers run.
  command("serve-shards", "")->group("")->add_option("--seed", arguments.seed);
  app.add_subcommand("subjects", "List what can be tested")
      ->add_flag("--json", arguments.json, "Print the list as one JSON object");
  for (CLI::App* sub : {fuzz, explore, replay, merge}) {
    for (const char* name : {"--out", "--junit", "--html", "--scheduler"}) {
      if (CLI::Option* option = sub->get_option_no_throw(name)) option->check(refuse_empty);
    }
  }
}

}  // namespace

std::optional<Exit> parse_arguments(int argc, const char* const* argv, Arguments& arguments) {
  CLI::App app("Differential testing and fuzzing of autograd layers against LibTorch", "gradsmith");
  define(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kClean : kBadInput;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kBadInput;
  }
  arguments.command = app.get_subcommands()[0]->get_name();
  return std::nullopt;
}

}  // namespace gradsmith::cli
