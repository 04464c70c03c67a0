// An array that shows a kernel's access past either end, with no sanitizer.
#pragma once

#include <rapidcheck.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <vector>

namespace gradsmith::kernels {

// Ends `gap` elements before a page that cannot be touched, and so has any alignment. All the rest
// of its pages holds one byte, which a new array is full of too.
template <class T>
class Array {
 public:
  Array(int64_t count, int64_t gap) : count_(count) {
    const auto page = static_cast<size_t>(getpagesize());
    const size_t span = (count + gap) * sizeof(T);
    open_ = (span / page + 2) * page;
    void* const pages =
        mmap(nullptr, open_ + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    pages_.reset(static_cast<uint8_t*>(pages),
                 [size = open_ + page](uint8_t* first) { munmap(first, size); });
    std::fill_n(pages_.get(), open_, kFiller);
    mprotect(pages_.get() + open_, page, PROT_NONE);
    start_ = open_ - span;
  }

  T* data() const { return reinterpret_cast<T*>(pages_.get() + start_); }
  T& operator[](int64_t i) const { return data()[i]; }
  std::span<T> span() const { return {data(), data() + count_}; }

  std::vector<T> values() const {
    const auto is_filler = [](uint8_t byte) { return byte == kFiller; };
    const uint8_t* const first = pages_.get();
    const bool wrote_only_inside =
        std::all_of(first, first + start_, is_filler) &&
        std::all_of(first + start_ + count_ * sizeof(T), first + open_, is_filler);
    RC_ASSERT(wrote_only_inside);
    return {data(), data() + count_};
  }

 private:
  static constexpr uint8_t kFiller = 0xA5;

  int64_t count_;
  size_t open_;
  size_t start_;
  std::shared_ptr<uint8_t> pages_;
};

}  // namespace gradsmith::kernels
