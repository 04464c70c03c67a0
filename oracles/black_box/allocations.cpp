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
      note_birth(data, static_cast<int64_t>(bytes));
    }
    return {data, data, release, at::Device(at::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  static void hear(const void* data, int64_t bytes) {
    // A GPU's allocator rounds up to this, and the scalars that a layer may keep must stay small.
    constexpr int64_t kLeastBlock = 512;
    const std::scoped_lock lock(get().mutex);
    if (bytes > 0) return get().note_birth(data, bytes > kLeastBlock ? bytes : 4);
    get().note_death(data);
  }

  std::mutex mutex;
  Allocations* current = nullptr;
  std::thread::id thread;

 private:
  static void release(void* data) {
    const std::scoped_lock lock(get().mutex);
    get().note_death(data);
    c10::free_cpu(data);
  }

  void note_birth(const void* data, int64_t bytes) const {
    if (current == nullptr || current->policy_ != Tracked) return;
    current->live_[data] = current->blocks_.size();
    current->blocks_.push_back({bytes, current->clock_});
    current->live_bytes_ += bytes;
  }

  void note_death(const void* data) const {
    for (Allocations* scope = current; scope != nullptr; scope = scope->outer_) {
      const auto live = scope->live_.extract(data);
      if (live.empty()) continue;
      harness::Block& block = scope->blocks_[live.mapped()];
      block.died = scope->clock_;
      block.collected = scope->collecting_;
      scope->live_bytes_ -= block.bytes;
    }
  }
};

Allocations::Allocations(Policy policy, at::Device device)
    : policy_(policy), replaced_(c10::GetCPUAllocator()) {
  if (policy == Tracked && !device.is_cpu()) listening_ = listen_to_allocators(Allocator::hear);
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
  if (!x.defined() || !x.has_storage()) return std::nullopt;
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
