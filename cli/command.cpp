#include "gradsmith/cli/command.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <csignal>

#include "gradsmith/cli/progress.h"
#include "gradsmith/harness/program/black_box.h"
#include "gradsmith/harness/program/text.h"
#include "gradsmith/harness/report/files.h"
#include "gradsmith/harness/report/known_issues.h"
#include "gradsmith/harness/repro/repro.h"
#include "gradsmith/harness/run/campaign.h"
#include "gradsmith/harness/run/worker.h"

namespace gradsmith::cli {
namespace {

using harness::InputError;
using harness::Report;
using harness::Subject;
using Issues = std::vector<harness::KnownIssue>;

enum Exit : uint8_t { kClean, kFindings, kBadInput, kHarnessFailed };

struct Arguments {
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
  std::string language;
  std::vector<std::string> paths;
};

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
  for (CLI::App* sub : {fuzz, explore}) {
    sub->add_option("--jobs", arguments.jobs, "Worker processes")
        ->transform(number_in(1, 256))
        ->capture_default_str();
    sub->add_option("--out", arguments.out, "Folder that gets each finding as a .grad file");
  }

  CLI::App* replay = command("replay", "Check .grad files, or the folders that hold them");
  replay->add_option("PATH", arguments.paths)->required();
  for (CLI::App* sub : {fuzz, explore, replay}) {
    sub->add_option("--known-issues", arguments.known_issues, "TOML file of findings to silence");
  }
  CLI::App* repro = command("repro", "Print a file's finding as a program in plain PyTorch");
  repro->add_option("FILE", arguments.paths)->expected(1)->required();
  repro->add_option("--lang", arguments.language, "Must be the layer's own, which is the default")
      ->check(CLI::IsMember({"python", "cpp"}));
  command("reduce", "Print the smallest program that still shows a file's finding")
      ->add_option("FILE", arguments.paths)
      ->expected(1)
      ->required();
  app.add_subcommand("subjects", "List what can be tested")
      ->add_flag("--json", arguments.json, "Print the list as one JSON object");
}

void list(std::span<const Subject> subjects, bool as_json) {
  nlohmann::ordered_json json;
  for (const Subject& subject : subjects) {
    json["subjects"].push_back({{"name", subject.name}, {"summary", subject.summary}});
    if (!as_json) fmt::print("{:34}{}\n", subject.name, subject.summary);
  }
  if (as_json) fmt::print("{}\n", json.dump(2));
}

Subject choose(std::span<const Subject> subjects, const Loader& loader,
               const Arguments& arguments) {
  const auto listed = std::ranges::find(subjects, arguments.subject, &Subject::name);
  std::optional<Subject> named = loader ? loader(arguments.subject) : std::nullopt;
  if (!named && listed != subjects.end()) named = *listed;
  if (!named) {
    throw InputError(fmt::format("there is no subject '{}'; `gradsmith subjects` lists them{}",
                                 arguments.subject,
                                 loader ? ", and FILE.py:NAME names one in Python" : ""));
  }
  if (named->open)
    return named->open(harness::Seconds(arguments.timeout), arguments.device == "cuda");
  if (arguments.device == "cpu") return *named;
  if (!named->on_cuda) throw InputError(fmt::format("{} runs on the CPU only", named->name));
  Subject subject = named->on_cuda();
  // Finds out once whether there is a GPU. In a worker, as CUDA does not survive a fork.
  harness::Worker(subject, harness::Seconds(arguments.timeout) + std::chrono::minutes(1))
      .judge(harness::parse("x = tensor([1])"));
  return subject;
}

// A bad input is shown at once, and the run goes on.
template <class Action>
void noting_errors(std::vector<std::string>& errors, Action action) {
  try {
    action();
  } catch (const InputError& error) {
    fmt::print(stderr, "{}\n", errors.emplace_back(error.what()));
  }
}

volatile std::sig_atomic_t interrupted = 0;

// The first Ctrl-C ends the run with its report; a second one kills it.
void catch_one_interrupt() {
  interrupted = 0;
  std::signal(SIGINT, [](int) {
    interrupted = 1;
    std::signal(SIGINT, SIG_DFL);
  });
}

// `fuzz`, or with a depth, `explore`.
Report search(const Subject& subject, const Arguments& arguments, const Issues& issues) {
  if (arguments.depth > 0 && subject.black_box() && subject.black_box()->is_compiler) {
    throw InputError(fmt::format("explore needs a layer, and {} has none", subject.name));
  }
  if (arguments.out) harness::prepare_folder(*arguments.out);
  catch_one_interrupt();
  harness::Campaign campaign(subject, harness::Seconds(arguments.timeout),
                             [] { return interrupted != 0; });
  const auto conclude = [&] {
    Report report = campaign.report();
    silence(report, issues);
    // An issue may lie outside the alphabet.
    if (report.exploration) report.warnings.clear();
    if (arguments.out) noting_errors(report.errors, [&] { save_findings(report, *arguments.out); });
    return report;
  };
  try {
    if (arguments.depth > 0) {
      campaign.explore(arguments.depth, arguments.jobs, progress_bar());
    } else {
      campaign.fuzz({static_cast<uint64_t>(arguments.seed), arguments.runs,
                     harness::Seconds(arguments.time), arguments.jobs, progress_bar()});
    }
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
      campaign.replay(harness::parse_file(files[i], subject.layer), files[i].string());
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

void require_repro(const Subject& subject, const std::string& language) {
  if (!subject.source) {
    throw InputError(fmt::format("{} is no PyTorch layer, so its repro is the output of `reduce`",
                                 subject.name));
  }
  const std::string own = subject.source->language == harness::Language::Python ? "python" : "cpp";
  if (!language.empty() && language != own) {
    throw InputError(
        fmt::format("the repro of {} needs --lang {}, the layer's language", subject.name, own));
  }
}

Report examine(const std::string& command, const Arguments& arguments, const Subject& subject,
               const Issues& issues) {
  if (command == "repro") require_repro(subject, arguments.language);
  if (command == "fuzz" || command == "explore") return search(subject, arguments, issues);
  Report report = replay(subject, arguments, command != "replay");
  silence(report, issues);
  // A few programs are no test of whether an issue is gone.
  report.warnings.clear();
  if (command == "repro" && !report.findings.empty() && report.findings[0].repro.empty()) {
    throw InputError("the finding needs a built-in layer, which plain PyTorch lacks");
  }
  return report;
}

int run(const std::string& command, const Arguments& arguments, std::span<const Subject> subjects,
        const Loader& loader) {
  if (command == "subjects") {
    list(subjects, arguments.json);
    return kClean;
  }
  Report report{arguments.subject};
  noting_errors(report.errors, [&] {
    const Issues issues =
        arguments.known_issues ? harness::read_known_issues(*arguments.known_issues) : Issues();
    const Subject subject = choose(subjects, loader, arguments);
    report = examine(command, arguments, subject, issues);
    const bool layer_ran = report.tally.ops[static_cast<size_t>(harness::Op::Subject)] > 0;
    if (subject.layer && !report.compiles && !layer_ran &&
        report.tally.count(harness::Verdict::Pass) > 0) {
      fmt::print(stderr, "warning: no program declares subject(), so that layer was not tested\n");
    }
    const bool seeks_gradients = command == "fuzz" || arguments.depth > 1;
    if (report.errors.empty()) require_substance(report, seeks_gradients && subject.black_box());
  });

  report.device = arguments.device;
  if (arguments.json) {
    fmt::print("{}", to_json(report));
  } else if (command == "reduce" && !report.findings.empty()) {
    fmt::print("{}", to_grad_file(report.findings[0], report.subject));
  } else if (command == "repro" && !report.findings.empty()) {
    fmt::print("{}", report.findings[0].repro);
  } else if (report.tally.programs() > 0) {
    // The stdout of `reduce` and `repro` is a program or nothing.
    fmt::print(command == "reduce" || command == "repro" ? stderr : stdout, "{}", to_text(report));
  }
  if (!report.errors.empty()) return kBadInput;
  return report.findings.empty() ? kClean : kFindings;
}

}  // namespace

int run_command(int argc, const char* const* argv, std::span<const Subject> subjects,
                const Loader& loader) {
  CLI::App app("Differential testing and fuzzing of autograd layers against LibTorch", "gradsmith");
  Arguments arguments{subjects.front().name};
  try {
    define(app, arguments);
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) {
      fmt::print(stderr, "{}", app.help());
      return kBadInput;
    }
    const int status = run(app.get_subcommands()[0]->get_name(), arguments, subjects, loader);
    if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write the report");
    return status;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kClean : kBadInput;
  } catch (const std::exception& error) {
    fmt::print(stderr, "gradsmith failed: {}\n", error.what());
    return kHarnessFailed;
  }
}

}  // namespace gradsmith::cli
