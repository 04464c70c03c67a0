// A regression task, and the settings of its training.
#pragma once

#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

namespace training {

inline constexpr int64_t kInputs = 16;
inline constexpr int64_t kWidth = 32;
inline constexpr int64_t kHidden = 64;
inline constexpr int64_t kOutputs = 8;
inline constexpr int64_t kBatch = 64;
inline constexpr int64_t kHeldOut = 2048;
inline constexpr int kSteps = 600;
inline constexpr float kMomentum = 0.9F;

inline float learning_rate(int step) { return 0.1F * (1 - static_cast<float>(step) / kSteps); }

// Uniform with this standard deviation, and the same on every platform.
inline std::vector<float> noise(int64_t count, uint32_t seed, float spread) {
  std::mt19937 bits(seed);
  std::vector<float> values(count);
  for (float& value : values) {
    value = (static_cast<float>(bits()) * 0x1p-31F - 1) * std::sqrt(3.0F) * spread;
  }
  return values;
}

inline std::vector<float> initial_weight(int64_t out, int64_t in, uint32_t seed) {
  return noise(out * in, seed, 1 / std::sqrt(static_cast<float>(in)));
}

struct Batch {
  std::vector<float> inputs;
  std::vector<float> targets;
};

// Each target is a wave along a direction of its own, plus noise that no model can learn.
inline Batch batch(int64_t rows, uint32_t number) {
  static const std::vector<float> directions = initial_weight(kOutputs, kInputs, 0);
  Batch data{noise(rows * kInputs, 1000 + 2 * number, 1),
             noise(rows * kOutputs, 1001 + 2 * number, 0.3F)};
  for (int64_t i = 0; i < rows * kOutputs; ++i) {
    float along = 0;
    for (int64_t k = 0; k < kInputs; ++k) {
      along += data.inputs[i / kOutputs * kInputs + k] * directions[i % kOutputs * kInputs + k];
    }
    data.targets[i] += 1.5F * std::sin(along + 1);
  }
  return data;
}

struct Losses {
  float before;
  float after;
};

}  // namespace training
