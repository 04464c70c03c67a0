// What the benchmarks share.
#pragma once

#include <nlohmann/json.hpp>

#include <chrono>

namespace CLI {
class App;
}

namespace gradsmith::bench {

template <class Action>
double seconds_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// A benchmark's `main`: prints its figures as lines, or with --json as one object.
int run(int argc, const char* const* argv, const char* summary, nlohmann::ordered_json (*measure)(),
        void (*add_options)(CLI::App&) = nullptr);

}  // namespace gradsmith::bench
