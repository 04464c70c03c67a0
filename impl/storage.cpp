#include "gradsmith/impl/storage.h"

#include <atomic>
#include <utility>

#include "gradsmith/impl/error.h"
#include "gradsmith/impl/modes.h"

namespace gradsmith::impl {
namespace {

thread_local std::shared_ptr<MemoryTracker> active_tracker;
std::atomic<uint64_t> storages_made = 0;

}  // namespace

ScopedTracking::ScopedTracking(std::shared_ptr<MemoryTracker> tracker)
    : outer_(std::exchange(active_tracker, std::move(tracker))) {}

ScopedTracking::~ScopedTracking() { active_tracker = std::move(outer_); }

Storage::Storage(kernels::Device& device, size_t bytes)
    : device_(device),
      bytes_(bytes),
      data_(device.allocate(bytes)),
      serial_(storages_made++),
      inference_(inference_enabled()),
      tracker_(active_tracker) {
  if (!tracker_) return;
  block_ = tracker_->blocks_.size();
  tracker_->blocks_.push_back({.bytes = bytes, .born = tracker_->clock_});
  tracker_->live_bytes_ += bytes;
}

uint64_t Storage::next_serial() { return storages_made; }

Storage::~Storage() { free_block(); }

std::byte* Storage::data() const {
  require(!released(), ErrorCode::Emptied, "the tensor's storage has been released");
  return static_cast<std::byte*>(data_);
}

void Storage::release() {
  if (tracker_) tracker_->blocks_[block_].emptied = true;
  free_block();
}

void Storage::free_block() {
  if (released()) return;
  device_.release(std::exchange(data_, nullptr));
  if (!tracker_) return;
  MemoryTracker::Block& block = tracker_->blocks_[block_];
  block.died = tracker_->clock_;
  tracker_->live_bytes_ -= block.bytes;
}

}  // namespace gradsmith::impl
