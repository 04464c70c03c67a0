// Internal: stands in for LibTorch's CPU allocator while it lives, and follows that of a GPU.
// Scopes may nest.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "gradsmith/harness/trace/trace.h"
#include "gradsmith/oracles/black_box/allocator_reports.h"

namespace gradsmith::oracles {

class Allocations {
 public:
  // New CPU memory has one content for the oracle and another for the subject, so that reading it
  // before writing it shows every time.
  enum Policy : uint8_t {
    Zeroed,
    Tracked,  // and full of NaN
  };

  explicit Allocations(Policy policy, at::Device device = at::kCPU);
  ~Allocations();
  Allocations(const Allocations&) = delete;
  Allocations& operator=(const Allocations&) = delete;

  void set_clock(int time) { clock_ = time; }
  void set_collecting(bool flag) { collecting_ = flag; }
  const std::vector<harness::Block>& blocks() const { return blocks_; }
  int64_t live_bytes() const { return live_bytes_; }
  std::optional<size_t> index_of(const at::Tensor& x) const;
  // Null unless the tensor's storage is tracked. Valid until the next allocation.
  harness::Block* block_of(const at::Tensor& x);

 private:
  class Allocator;

  Policy policy_;
  Allocations* outer_;
  c10::Allocator* replaced_;
  int clock_ = 0;
  bool collecting_ = false;
  int64_t live_bytes_ = 0;
  std::vector<harness::Block> blocks_;
  std::unordered_map<const void*, size_t> live_;
  std::unique_ptr<c10::DebugInfoGuard> listening_;
};

}  // namespace gradsmith::oracles
