// Internal: a user's layer as a subject of the harness.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/InferenceMode.h>

#include "gradsmith/harness/repro/repro.h"
#include "gradsmith/harness/trace/session.h"
#include "gradsmith/oracles/black_box/user_layer.h"

namespace gradsmith::user {

// Probes the layer in this process. Throws InputError. The name is the layer's type.
harness::Subject open_here(const oracles::UserLayer& layer, harness::ReproSource source);

// For the command: probes it in a child process, when it is chosen.
harness::Subject to_open_apart(std::string name, oracles::UserLayer layer,
                               harness::ReproSource source, std::function<int()> fork = {});

// For a layer that has only `make_compiler`: its regions are held to the same ones run eagerly.
harness::Subject compiler_subject(std::string name, const oracles::UserLayer& layer,
                                  harness::ReproSource source, std::function<int()> fork);

// Sets LibTorch up for a run, and afterwards puts back what the run has changed.
class Isolation {
 public:
  explicit Isolation(at::Device device);
  ~Isolation();
  Isolation(const Isolation&) = delete;
  Isolation& operator=(const Isolation&) = delete;

 private:
  c10::InferenceMode ordinary_{false};
  int threads_;
  std::vector<std::pair<at::Generator, at::Tensor>> generators_;
};

}  // namespace gradsmith::user
