// The calling thread's grad mode.
#pragma once

#include <cstdint>

namespace gradsmith::impl {

enum class Mode : uint8_t { Grad, NoGrad, Inference };

class ScopedMode {
 public:
  explicit ScopedMode(Mode mode) : outer_(current_) { current_ = mode; }
  ~ScopedMode() { current_ = outer_; }
  ScopedMode(const ScopedMode&) = delete;
  ScopedMode& operator=(const ScopedMode&) = delete;

  static Mode current() { return current_; }

 private:
  static inline thread_local Mode current_ = Mode::Grad;
  Mode outer_;
};

inline bool grad_enabled() { return ScopedMode::current() == Mode::Grad; }
inline bool inference_enabled() { return ScopedMode::current() == Mode::Inference; }

// Stops recording without leaving inference mode.
class NoGrad : ScopedMode {
 public:
  NoGrad() : ScopedMode(inference_enabled() ? Mode::Inference : Mode::NoGrad) {}
};

}  // namespace gradsmith::impl
