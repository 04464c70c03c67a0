#include "gradsmith/oracles/black_box/allocator_reports.h"

#include <torch/csrc/profiler/orchestration/observer.h>

namespace gradsmith::oracles {
namespace {

namespace profiler = torch::profiler::impl;

// LibTorch takes whatever is in the profiler's place for its state, so this is a disabled one.
class Listening final : public profiler::ProfilerStateBase {
 public:
  explicit Listening(AllocatorListener listener)
      : ProfilerStateBase(profiler::ProfilerConfig(profiler::ProfilerState::Disabled)),
        listener_(listener) {}

  profiler::ActiveProfilerType profilerType() override {
    return profiler::ActiveProfilerType::NONE;
  }

  void reportMemoryUsage(void* data, int64_t bytes, size_t /*allocated*/, size_t /*reserved*/,
                         c10::Device device) override {
    if (!device.is_cpu()) listener_(data, bytes);
  }

 private:
  AllocatorListener listener_;
};

}  // namespace

std::unique_ptr<c10::DebugInfoGuard> listen_to_allocators(AllocatorListener listener) {
  if (profiler::profilerEnabled()) return nullptr;
  return std::make_unique<c10::DebugInfoGuard>(c10::DebugInfoKind::PROFILER_STATE,
                                               std::make_shared<Listening>(listener));
}

}  // namespace gradsmith::oracles
