#include "gradsmith/oracles/black_box/allocations.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <cstring>
#include <mutex>
#include <thread>

namespace gradsmith::oracles {

// Never destroyed: a storage keeps its allocator for good. Its blocks are the stock allocator's,
// so either may free the other's.
class Allocations::Allocator final : public c10::Allocator {
 public:
  static Allocator& get() {
    static auto* const allocator = new Allocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* const data = c10::alloc_cpu(bytes);
    const std::scoped_lock lock(mutex);
    // Other threads of the process are none of the layer's.
    if (current != nullptr && data != nullptr && std::this_thread::get_id() == thread) {
      std::memset(data, current->policy_ == Zeroed ? 0 : 0xFF, bytes);
      if (current->policy_ == Tracked) {
        current->live_[data] = current->blocks_.size();
        current->blocks_.push_back({static_cast<int64_t>(bytes), current->clock_});
        current->live_bytes_ += static_cast<int64_t>(bytes);
      }
    }
    return {data, data, release, at::Device(at::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  std::mutex mutex;
  Allocations* current = nullptr;
  std::thread::id thread;

 private:
  static void release(void* data) {
    const std::scoped_lock lock(get().mutex);
    for (Allocations* scope = get().current; scope != nullptr; scope = scope->outer_) {
      const auto live = scope->live_.extract(data);
      if (live.empty()) continue;
      harness::Block& block = scope->blocks_[live.mapped()];
      block.died = scope->clock_;
      block.collected = scope->collecting_;
      scope->live_bytes_ -= block.bytes;
    }
    c10::free_cpu(data);
  }
};

Allocations::Allocations(Policy policy) : policy_(policy), replaced_(c10::GetCPUAllocator()) {
  Allocator& allocator = Allocator::get();
  const std::scoped_lock lock(allocator.mutex);
  outer_ = std::exchange(allocator.current, this);
  allocator.thread = std::this_thread::get_id();
  c10::SetCPUAllocator(&allocator);
}

Allocations::~Allocations() {
  const std::scoped_lock lock(Allocator::get().mutex);
  Allocator::get().current = outer_;
  c10::SetCPUAllocator(replaced_);
}

std::optional<size_t> Allocations::index_of(const at::Tensor& x) const {
  if (!x.defined() || !x.is_cpu() || !x.has_storage()) return std::nullopt;
  // Some subclasses refuse to have their data looked at.
  const void* const data = x.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get();
  const std::scoped_lock lock(Allocator::get().mutex);
  const auto live = live_.find(data);
  return live == live_.end() ? std::nullopt : std::optional(live->second);
}

harness::Block* Allocations::block_of(const at::Tensor& x) {
  const std::optional<size_t> index = index_of(x);
  return index ? &blocks_[*index] : nullptr;
}

}  // namespace gradsmith::oracles
