// Internal: host memory for tensors and for a kernel's own use.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace gradsmith::kernels::tuned {

// Freed by std::free. A large block starts on a cache line; for a small one that costs more than
// it saves.
inline void* allocate_block(size_t bytes) {
  constexpr size_t kLine = 64;
  constexpr size_t kLarge = size_t{32} << 10;
  void* data = nullptr;
  if (bytes < kLarge) {
    data = std::malloc(std::max<size_t>(bytes, 1));
  } else if (posix_memalign(&data, kLine, bytes) != 0) {
    data = nullptr;
  }
  if (data == nullptr) throw std::bad_alloc();
  return data;
}

// Not initialised.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count) : data_(static_cast<T*>(allocate_block(count * sizeof(T)))) {}
  T* get() const { return data_.get(); }

 private:
  struct Free {
    void operator()(T* data) const { std::free(data); }
  };
  std::unique_ptr<T, Free> data_;
};

}  // namespace gradsmith::kernels::tuned
