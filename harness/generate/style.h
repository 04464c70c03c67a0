// Internal: one program's character. Most features are off in any one program, so that the rest
// meet each other often.
#pragma once

#include <cstdint>
#include <vector>

#include "gradsmith/harness/generate/choices.h"
#include "gradsmith/harness/program/program.h"

namespace gradsmith::harness {

struct Style {
  // For a user's layer, programs are shorter and spend more of their statements on it.
  Style(Choices& choices, const BlackBox* box);

  int length;
  std::vector<int64_t> sizes;
  std::vector<double> scales;
  std::vector<Op> ops;  // each as often as its weight
  std::vector<Recipe> recipes;
  int64_t largest_tensor;

  // In percent.
  uint32_t reckless;  // of going on with a statement that may or must fail
  uint32_t retain, create_graph, partial, several_roots, odd_cotangent;
  uint32_t bf16, odd_layout, odd_fill, odd_scale, odd_rank, odd_mode, plain_call;
  uint32_t trainable, on_parameter;
  uint32_t drops_inputs = 0;
  uint32_t norm_layer = 0, odd_option = 0, cache = 0, checkpoint = 0, unfused = 0;
  uint32_t disturbs_views = 0;

 private:
  void add_library_features(Choices& choices);
  void aim_at_layer(Choices& choices, const BlackBox& box);
  void aim_at_compiler(Choices& choices);
};

}  // namespace gradsmith::harness
