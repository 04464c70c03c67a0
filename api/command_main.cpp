// The gradsmith command, over the registered layers.
#include <cstdio>

#include "gradsmith/api/adapter.h"
#include "gradsmith/cli/command.h"
#include "gradsmith/harness/run/runner.h"

namespace gradsmith {
namespace {

int run(int argc, char** argv) {
  std::vector<harness::Subject> subjects;
  for (const detail::Registration& each : detail::registrations()) {
    harness::Subject& subject =
        subjects.emplace_back(harness::Subject{each.name, c10::str(each.file, ":", each.line)});
    subject.open = [each](harness::Seconds patience, bool on_cuda) {
      const Check what = each.describe();
      return user::to_open_apart(each.name, detail::Access::layer(what, each.name),
                                 detail::Access::source(what))
          .open(patience, on_cuda);
    };
  }
  if (!subjects.empty()) return cli::run_command(argc, argv, subjects);
  std::fputs("no layer is registered; see GRADSMITH_REGISTER\n", stderr);
  return 2;
}

}  // namespace
}  // namespace gradsmith

int main(int argc, char** argv) { return gradsmith::run(argc, argv); }
