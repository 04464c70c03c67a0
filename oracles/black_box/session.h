// Internal: the LibTorch backend with a user's layer in it. Subject and oracle both run on this, so
// that a legal difference is evened out alike on both sides.
#pragma once

#include "gradsmith/oracles/black_box/allocations.h"
#include "gradsmith/oracles/black_box/workshop.h"
#include "gradsmith/oracles/torch_session.h"

namespace gradsmith::oracles {

class BlackBoxSession : public TorchSession {
 public:
  void drop_layers() override;
  harness::View value(int tensor) const override;
  std::vector<harness::View> buffers(int layer) const override;
  void set_grad(int tensor, const std::vector<float>& values) override;
  void watch(int /*tensor*/, harness::Key /*key*/) override {}

 protected:
  BlackBoxSession(const harness::Program& program, harness::Witness* witness,
                  const Workshop& workshop, Allocations::Policy policy);

  virtual std::unique_ptr<Instance> instantiate(const harness::Statement& s,
                                                const State& state) = 0;
  virtual Tensors call_instance(Instance& instance, const Tensors& inputs, int index) = 0;
  virtual bool retains(const harness::Statement& pass) const { return pass.keeps_graph(); }
  Tensors pass(const harness::Statement& s, const Tensors& cotangents) override;

  const Workshop& workshop_;
  Allocations allocations_;
  std::vector<std::unique_ptr<Instance>> instances_;  // by layer; null for a `linear`

 private:
  Tensors run(const harness::Statement& s, int index,
              const std::vector<harness::Data>& data) override;
  void translate_exception() override;
  void declare(const harness::Statement& s, const std::vector<harness::Data>& data) override;
  Tensors forward(const harness::Statement& s, int index, const Tensors& inputs) override;
  void check_shapes(const harness::Statement& s, const Tensors& outputs) const;

  mutable Tensors shown_buffers_;  // keeps their views valid
};

// Whether an output shares storage with an input, a member or an earlier output, or with itself.
bool is_alias(const Tensors& outputs, size_t output, const Tensors& inputs,
              const Instance& instance);

harness::Backend black_box_oracle(std::shared_ptr<const Workshop> workshop,
                                  harness::OracleMode mode);

}  // namespace gradsmith::oracles
