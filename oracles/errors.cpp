#include "gradsmith/oracles/errors.h"

#include <array>
#include <string_view>

namespace gradsmith::oracles {
namespace {

using harness::ErrorClass;

struct Pattern {
  std::string_view text;
  ErrorClass error;
};

constexpr auto kPatterns = std::to_array<Pattern>({
    {"backward through the graph a second time", ErrorClass::Freed},
    {"modified by an inplace operation", ErrorClass::Modified},
    {"of its base has been modified inplace", ErrorClass::Modified},
    {"has been detached in-place", ErrorClass::Modified},
    {"does not require grad and does not have a grad_fn", ErrorClass::NoGraph},
    {"not have been used in the graph", ErrorClass::UnusedInput},
    {"of the input tensors does not require grad", ErrorClass::NotTrainable},
    {"can't retain_grad on Tensor", ErrorClass::NotTrainable},
    {"cannot register a hook on a", ErrorClass::NotTrainable},
    {"only change requires_grad flags of leaf variables", ErrorClass::FlagOnNonLeaf},
    {"leaf Variable that requires grad is being used in an in-place", ErrorClass::WriteToLeaf},
    {"refers to a single memory location", ErrorClass::Overlap},
    {"Can't detach views in-place", ErrorClass::DetachView},
    {"nference tensor", ErrorClass::Inference},
    {"marked with @once_differentiable", ErrorClass::SecondDerivative},
    {"are out of bounds for storage of size 0", ErrorClass::Emptied},
    {"but its data is not allocated", ErrorClass::Emptied},
    // LibTorch trips over a write to a node's later output that retains its gradient.
    {"out != nullptr INTERNAL ASSERT FAILED", ErrorClass::Unsupported},
    {kSecondDerivativeMessage, ErrorClass::SecondDerivative},
});

}  // namespace

harness::Raised classify(const std::string& message) {
  // The first sentence says what happened; the rest is advice.
  const std::string summary = message.substr(0, std::min(message.find(". "), message.find('\n')));
  for (const Pattern& pattern : kPatterns) {
    if (message.find(pattern.text) != std::string::npos) return {pattern.error, summary};
  }
  return {ErrorClass::Other, message};
}

}  // namespace gradsmith::oracles
