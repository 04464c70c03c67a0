#include "gradsmith/user/tracked_session.h"

#include <torch/csrc/autograd/function.h>

#include <algorithm>

#include "gradsmith/harness/repro/repro.h"
#include "gradsmith/oracles/black_box/session.h"

namespace gradsmith::user {
namespace {

using harness::Block;
using harness::ErrorClass;
using harness::Statement;
using oracles::Instance;
using oracles::Named;
using oracles::Tensors;

Tensors dense_parts(const at::Tensor& x) {
  const at::NoGradGuard no_grad;
  switch (x.defined() ? x.layout() : at::kStrided) {
    case at::kSparse: return {x._indices(), x._values()};
    case at::kSparseCsr:
    case at::kSparseBsr: return {x.crow_indices(), x.col_indices(), x.values()};
    case at::kSparseCsc:
    case at::kSparseBsc: return {x.ccol_indices(), x.row_indices(), x.values()};
    default: return {x};
  }
}

class TrackedSession final : public oracles::BlackBoxSession {
 public:
  TrackedSession(const harness::Program& program, harness::Witness* witness,
                 const oracles::Workshop& workshop)
      : BlackBoxSession(program, witness, workshop, oracles::Allocations::Tracked),
        host_(*workshop.layer().host) {}

  void set_clock(int time) override { allocations_.set_clock(clock_ = time); }
  std::vector<Block> blocks() const override { return allocations_.blocks(); }
  int64_t live_bytes() const override { return allocations_.live_bytes(); }
  std::optional<size_t> block_of(int tensor) const override {
    return allocations_.index_of(tensors_[tensor]);
  }

  void name_holders() override {
    std::vector<const oracles::Module*> modules;
    for (const auto& instance : instances_) {
      if (instance) modules.push_back(instance->module());
    }
    Tensors roots;
    std::ranges::copy_if(tensors_, std::back_inserter(roots), &at::Tensor::defined);
    for (const Named& held : host_.held(modules, roots)) {
      Block* const block = allocations_.block_of(held.tensor);
      if (block != nullptr && block->holder.empty()) block->holder = held.name;
    }
  }

  void collect_garbage() override {
    for (const auto& instance : instances_) {
      if (!instance) continue;
      for (const Tensors& members : {instance->parameters(), instance->buffers()}) {
        for (const at::Tensor& member : members) {
          for (const at::Tensor& part : dense_parts(member)) {
            if (Block* const block = allocations_.block_of(part)) block->is_owned = true;
          }
        }
      }
    }
    allocations_.set_collecting(true);
    // One cycle may hold another through the graph, which the collector cannot see into.
    int64_t before = live_bytes();
    host_.collect_garbage(false);
    while (std::exchange(before, live_bytes()) > live_bytes()) host_.collect_garbage(true);
    allocations_.set_collecting(false);
  }

  void drop_layers() override {
    BlackBoxSession::drop_layers();
    host_.collect_garbage(true);
  }

  int64_t graphs_compiled() const override { return compiler_ ? compiler_->graphs_compiled() : 0; }

 private:
  Tensors run_region(const Statement& s, int /*index*/) override {
    if (!compiler_) compiler_ = workshop_.layer().make_compiler();
    Tensors inputs = gather(s.operands);
    for (const int id : program_.layers[s.layer.id].parameters) inputs.push_back(tensors_[id]);
    return compiler_->call(harness::region_in_python(program_, s), inputs);
  }

  std::unique_ptr<Instance> instantiate(const Statement& /*s*/,
                                        const oracles::State& state) override {
    return workshop_.make(oracles::Side::Subject, state);
  }

  // With `inplace` the layer is handed copies, which the recorder does not see.
  Tensors call_instance(Instance& instance, const Tensors& inputs, int index) override {
    if (!workshop_.box().traits.inplace || witness_ == nullptr || inputs[0].is_inference()) {
      return instance.forward(inputs, index);
    }
    struct Before {
      std::vector<float> values;
      int64_t version;
      std::decay_t<decltype(inputs[0].grad_fn())> node;
    };
    std::vector<Before> before;
    for (const at::Tensor& x : inputs)
      before.push_back({oracles::view_of(x).read(), x._version(), x.grad_fn()});
    Tensors outputs = instance.forward(inputs, index);
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const at::Tensor& x = inputs[i];
      if (oracles::is_emptied(x) || oracles::view_of(x).holds(before[i].values)) continue;
      const bool is_returned =
          std::ranges::any_of(outputs, [&](const at::Tensor& y) { return y.is_alias_of(x); });
      const std::string& name = program_.statements[index].operands[i].text;
      if (x._version() == before[i].version) {
        witness_->observe_lapse(
            {ErrorClass::SilentWrite, name + " was overwritten with no version bump", i});
      } else if (is_returned && before[i].node && x.grad_fn() == before[i].node) {
        witness_->observe_lapse({ErrorClass::SilentWrite,
                                 name + " was overwritten and returned, but not marked dirty", i});
      }
    }
    return outputs;
  }

  Tensors pass(const Statement& s, const Tensors& cotangents) override {
    Tensors results;
    try {
      results = BlackBoxSession::pass(s, cotangents);
    } catch (const std::exception&) {
      const harness::Raised refusal = workshop_.current_refusal();
      look_for_emptied(s);
      throw harness::Raised(refusal);
    }
    // A gradient may take over a block that the call made.
    for (int id = 0; id < std::ssize(tensors_); ++id) {
      Block* const block = has(id) ? allocations_.block_of(grad_of(id)) : nullptr;
      if (block != nullptr) block->is_result = true;
    }
    look_for_emptied(s);
    return results;
  }

  // The next pass would read such a tensor through a null pointer.
  void look_for_emptied(const Statement& s) const {
    if (!s.keeps_graph() || witness_ == nullptr || clock_ >= program_.size()) return;
    const auto died_here = [&](const Block& block) {
      return block.died == clock_ && block.born < clock_;
    };
    if (std::ranges::none_of(allocations_.blocks(), died_here)) return;
    for (const Named& held : host_.held({}, gather(s.operands))) {
      if (!oracles::is_emptied(held.tensor)) continue;
      return witness_->observe_lapse(
          {ErrorClass::Emptied,
           "the storage of " + held.name + " was freed while the graph is retained"});
    }
  }

  const oracles::Host& host_;
  std::unique_ptr<oracles::Compiler> compiler_;
  int clock_ = 0;
};

}  // namespace

harness::Backend tracked_backend(std::shared_ptr<const oracles::Workshop> workshop) {
  return
      [workshop = std::move(workshop)](const harness::Program& program, harness::Witness* witness) {
        return std::make_unique<TrackedSession>(program, witness, *workshop);
      };
}

}  // namespace gradsmith::user
