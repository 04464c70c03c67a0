// Internal: listens to what the caching allocator of a GPU tells LibTorch's profiler.
// Tested with simulated reports only: this has never run on a GPU.
#pragma once

#include <c10/util/ThreadLocalDebugInfo.h>

#include <cstdint>
#include <memory>

namespace gradsmith::oracles {

// The bytes are negative for a release.
using AllocatorListener = void (*)(const void* data, int64_t bytes);

// Hears this thread and its backward passes while the result lives. Does nothing under a profiler,
// which has the one place for a listener.
std::unique_ptr<c10::DebugInfoGuard> listen_to_allocators(AllocatorListener listener);

}  // namespace gradsmith::oracles
