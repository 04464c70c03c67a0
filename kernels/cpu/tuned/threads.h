// Internal: shares a loop among threads, if it is long enough to repay them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace gradsmith::kernels::tuned {

// Work is counted in elements of a cast. This much takes some microseconds.
inline constexpr int64_t kThreadedWork = int64_t{1} << 16;

void share_tasks(int64_t count, const std::function<void(int64_t)>& task);

// Tasks must not depend on which thread runs them, or when.
template <class Task>
void for_each_task(int64_t count, int64_t work, const Task& task) {
  if (count > 1 && work >= kThreadedWork) return share_tasks(count, task);
  for (int64_t i = 0; i < count; ++i) task(i);
}

// Calls task(first, count) on the pieces of a range, which are `size` long but for the last.
template <class Task>
void for_each_piece(int64_t length, int64_t size, int64_t work, const Task& task) {
  for_each_task((length + size - 1) / size, work,
                [&](int64_t i) { task(i * size, std::min(size, length - i * size)); });
}

inline constexpr int64_t kChunkElements = kThreadedWork / 4;

template <class Task>
void for_each_chunk(int64_t count, const Task& task) {
  for_each_piece(count, kChunkElements, count, task);
}

}  // namespace gradsmith::kernels::tuned
