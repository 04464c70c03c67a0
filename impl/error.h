#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace gradsmith::impl {

enum class ErrorCode : uint8_t {
  InvalidArgument,
  Unsupported,
  Emptied,       // the tensor's storage was released
  Freed,         // an earlier backward released what this one needs
  Modified,      // written in place since it was saved or viewed
  NoGraph,       // a root that does not require grad
  UnusedInput,   // `grad` found no gradient for an input
  NotTrainable,  // an input, hook or retain_grad on a tensor that does not require grad
  FlagOnNonLeaf,
  WriteToLeaf,
  Overlap,  // a write to a tensor whose elements share memory
  DetachView,
  Inference,
  SecondDerivative,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

inline void require(bool condition, ErrorCode code, const char* message) {
  if (!condition) throw Error(code, message);
}

}  // namespace gradsmith::impl
