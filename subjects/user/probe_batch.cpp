// The probe's part on the batch: which inputs have it, and which sizes it may take.
#include <algorithm>
#include <numeric>

#include "gradsmith/harness/program/text.h"
#include "gradsmith/oracles/black_box/allocations.h"
#include "gradsmith/user/probe.h"

namespace gradsmith::user {

using harness::BlackBox;
using harness::InputError;

// With the inputs that are marked as batched.
bool Probe::try_batch(int64_t step) {
  const int64_t batch = box_->batch;
  const std::optional<Tensors> near = outputs_on(values(batch + step));
  if (!near || near->size() != box_->outputs.size()) return false;
  const std::optional<Tensors> far = outputs_on(values(batch + 2 * step));
  if (!far || far->size() != near->size()) return false;
  std::vector<BlackBox::Output> outputs = box_->outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    BlackBox::Output& output = outputs[i];
    if ((*near)[i].dim() != std::ssize(output.base)) return false;
    for (int d = 0; d < std::ssize(output.base); ++d) {
      output.slope[d] = ((*near)[i].size(d) - output.base[d]) / step;
      output.base[d] -= batch * output.slope[d];
    }
    if ((*near)[i].sizes().vec() != output.shape_for(batch + step) ||
        (*far)[i].sizes().vec() != output.shape_for(batch + 2 * step)) {
      return false;
    }
  }
  box_->outputs = std::move(outputs);
  box_->batch_multiple = step;
  return true;
}

void Probe::find_batch() {
  constexpr size_t kMostCandidates = 5;
  const int64_t batch = box_->batch;
  if (const auto multiple = layer_.batch_multiple;
      multiple && (*multiple < 1 || batch % *multiple != 0)) {
    throw InputError(
        c10::str("the inputs have a batch of ", batch, ", which is no multiple of ", *multiple));
  }
  // A weight may have the batch's size by chance, so subsets of these are tried too.
  std::vector<BlackBox::Input*> candidates;
  for (BlackBox::Input& input : box_->inputs) {
    if (!input.shape.empty() && input.shape[0] == batch) candidates.push_back(&input);
  }
  const unsigned subsets = candidates.empty()                    ? 0
                           : candidates.size() > kMostCandidates ? 1
                                                                 : 1U << (candidates.size() - 1);
  std::string reason;
  for (int64_t step = layer_.batch_multiple.value_or(1); batch % step == 0; step *= 2) {
    for (unsigned left_out = 0; left_out < subsets; ++left_out) {
      for (size_t i = 0; i < candidates.size(); ++i) {
        candidates[i]->batched = i == 0 || i > kMostCandidates || (left_out >> (i - 1) & 1) == 0;
      }
      refusal_ = "its output shapes are not linear in the batch";
      if (try_batch(step)) {
        if (step > layer_.batch_multiple.value_or(1)) {
          box_->caveats.push_back(
              c10::str("Batches are multiples of ", step, ". On others: ", reason));
        }
        return;
      }
      if (reason.empty()) reason = refusal_;
    }
  }
  for (BlackBox::Input* input : candidates) input->batched = false;
  if (!candidates.empty())
    box_->caveats.push_back(c10::str("The batch stays ", batch, ". On others: ", reason));
}

// The batch may be a sequence's length, whose square a layer allocates or over which it loops.
void Probe::find_scaling() {
  if (!box_->has_batch()) return;
  const int64_t rows = box_->largest_batch();
  const auto seems_linear = [&](Side side) {
    const oracles::Allocations allocations(oracles::Allocations::Tracked, layer_.device);
    const auto is_square = [&](const harness::Block& block) { return block.bytes >= rows * rows; };
    return attempt(side, values(rows)) && std::ssize(allocations.blocks()) < rows &&
           std::ranges::none_of(allocations.blocks(), is_square);
  };
  box_->scales_linearly = rows > harness::kMostRowsOfAnyLayer - box_->batch_multiple &&
                          seems_linear(Side::Subject) &&
                          (!box_->has_reference || seems_linear(Side::Reference));
}

// A workspace of a fixed size is no fault, even if the reference has none.
void Probe::find_batch_limit() {
  if (!box_->has_batch()) return;
  const int64_t step = box_->batch_multiple;
  const auto takes = [&](int64_t steps) {
    return attempt(Side::Subject, values(steps * step)).has_value();
  };
  int64_t taken = box_->batch / step;
  int64_t refused = box_->largest_batch() / step;
  if (refused <= taken || takes(refused)) return;
  while (refused - taken > 1) {
    const int64_t middle = std::midpoint(taken, refused);
    (takes(middle) ? taken : refused) = middle;
  }
  box_->batch_limit = taken * step;
  box_->caveats.push_back(
      c10::str("Batches have at most ", box_->batch_limit, " rows. On more: ", refusal_));
}

}  // namespace gradsmith::user
