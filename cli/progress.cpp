#include "gradsmith/cli/progress.h"

#ifdef GRADSMITH_PROGRESS_BAR
#include <fmt/format.h>
#include <indicators/progress_bar.hpp>
#include <unistd.h>

#include <iostream>
#include <memory>

namespace gradsmith::cli {

std::function<void(const harness::Report&, double)> progress_bar() {
  if (isatty(STDERR_FILENO) == 0) return {};
  namespace option = indicators::option;
  const std::shared_ptr<indicators::ProgressBar> bar(
      new indicators::ProgressBar(option::BarWidth(24), option::Stream(std::cerr)),
      [](const indicators::ProgressBar* done) {
        delete done;
        std::cerr << "\r\033[K";
      });
  return [bar, shown_at = 0.0](const harness::Report& report, double spent) mutable {
    constexpr double kSecondsBetweenUpdates = 0.2;
    if (report.seconds < shown_at + kSecondsBetweenUpdates) return;
    shown_at = report.seconds;
    bar->set_option(option::PostfixText(
        fmt::format("{} programs, {} findings", report.tally.programs(), report.findings.size())));
    // At 100 the bar would end its line and stay on the screen.
    bar->set_progress(static_cast<size_t>(spent * 99));
  };
}

}  // namespace gradsmith::cli
#else
std::function<void(const gradsmith::harness::Report&, double)> gradsmith::cli::progress_bar() {
  return {};
}
#endif
