// Internal: learns what the harness needs to know of a user's layer, from a few ordinary calls.
// Whatever keeps it from being tested is an InputError.
#pragma once

#include <optional>
#include <string>

#include "gradsmith/harness/run/worker.h"
#include "gradsmith/oracles/black_box/self_oracle.h"

namespace gradsmith::user {

class Probe {
 public:
  explicit Probe(const oracles::UserLayer& layer);
  void run(const harness::Publish& publish);

 private:
  using Side = oracles::Side;
  using Tensors = oracles::Tensors;
  using Trial = oracles::Trial;

  // Nothing if the layer raises, and `refusal_` says why.
  std::optional<Trial> attempt(Side side, const Tensors& values, uint64_t seed = 0);
  std::optional<Tensors> gradients(const Trial& trial, int only_output = -1, int64_t seed = 0);
  // Forward and backward, on both sides. Gives the oracle's outputs.
  std::optional<Tensors> outputs_on(const Tensors& values);
  Tensors values(int64_t batch, int64_t seed = 0) const;
  [[noreturn]] void refuse(Side side, const std::string& what) const;

  // In members.cpp.
  std::unique_ptr<oracles::Module> construct(Side side);
  void find_members();
  void match_reference(const oracles::Module& subject);

  void find_inputs();
  void find_outputs();
  void free_inputs();
  void find_randomness();
  void find_precision();
  void find_state();

  // In probe_batch.cpp.
  bool try_batch(int64_t step);
  void find_batch();
  void find_scaling();
  void find_batch_limit();

  // In probe_graph.cpp.
  struct Influence;
  void refuse_outside_tensors();
  void find_links();
  void link(const Trial& trial);
  Influence influence_of(size_t output);
  bool consumes(size_t output, size_t other);
  void find_ties();

  const oracles::UserLayer& layer_;
  std::shared_ptr<harness::BlackBox> box_;
  harness::LayerSignature signature_;
  oracles::Workshop workshop_;
  oracles::State state_;
  std::string refusal_;
  bool subject_has_backward_ = true;
};

}  // namespace gradsmith::user
