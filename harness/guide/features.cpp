#include "gradsmith/harness/guide/features.h"

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <set>

#include "gradsmith/harness/guide/situations.h"
#include "gradsmith/harness/model/model.h"

namespace gradsmith::harness {
namespace {

// What a layer can notice. A call is the first of these that fits.
enum class Event : uint8_t {
  UnrecordedCall,
  EvalCall,
  FrozenCall,
  Call,
  RetainedPass,
  Pass,
  Step,
  ZeroGrad,
  Write,
  Switch,  // of the training flag, or of a parameter's
};
constexpr size_t kEventCount = static_cast<size_t>(Event::Switch) + 1;
constexpr size_t kEventsInARow = 4;

using Counts = std::array<int64_t, kEventCount>;

int64_t count_of(const Counts& counts, Event event) { return counts[static_cast<size_t>(event)]; }

// 0, 1, 2, then up to each power of two: limits sit there, and faults just past them.
uint32_t bucket(int64_t count) {
  return count < 2 ? count : 1 + std::bit_width(static_cast<uint64_t>(count - 1));
}

int64_t rows_of(const Program& program, const Statement& call) {
  if (call.operands.empty()) return 1;
  const Shape& shape = program.type(call.operands[0]).shape;
  return shape.empty() ? 1 : shape[0];
}

class Foresight {
 public:
  explicit Foresight(const Program& program)
      : program_(program),
        model_(program),
        calls_(program.size()),
        in_eval_(program.layers.size()) {}

  Features run() && {
    for (int index = 0; index < program_.size(); ++index) {
      const Statement& s = program_.statements[index];
      const auto is_alive = [&](const Name& name) { return model_.is_alive(name.id); };
      if (!std::ranges::all_of(s.operands, is_alive) || !std::ranges::all_of(s.inputs, is_alive)) {
        model_.skip(index);
        continue;
      }
      const Prediction prediction = model_.predict(s);
      if (!prediction.unsupported.empty()) break;
      const bool succeeds = prediction.contract == Contract::MustSucceed ||
                            (prediction.contract == Contract::Either && !prediction.disturbed);
      if (succeeds) observe(s, index, prediction);
      for (const int call : model_.apply(index, succeeds)) std::erase(in_flight_, call);
      if (succeeds && s.op == Op::Call && model_.is_pending(index)) in_flight_.push_back(index);
    }
    return std::move(features_);
  }

 private:
  struct Call {
    Event event = Event::Call;
    Counts before{};
    int64_t passes = 0;
  };

  void add(uint64_t key) {
    const uint64_t hash = (key * 0x9E3779B97F4A7C15) >> 32;
    const size_t place = kSituationCount + hash % (kFeatureCount - kSituationCount);
    if (!has_[place]) features_.push_back(static_cast<uint16_t>(place));
    has_[place] = true;
  }

  void happen(Event event) {
    ++counts_[static_cast<size_t>(event)];
    if (!events_.empty() && events_.back() == event) return;
    events_.push_back(event);
  }

  void observe(const Statement& s, int index, const Prediction& prediction) {
    switch (s.op) {
      case Op::Call: return observe_call(s, index);
      case Op::Step: accumulated_ = 0; return happen(Event::Step);
      case Op::ZeroGrad: return happen(Event::ZeroGrad);
      case Op::Write: return happen(Event::Write);
      case Op::Train: in_eval_[s.layer.id] = !s.options.flag; return happen(Event::Switch);
      case Op::RequiresGrad:
        if (program_.tensors[s.operands[0].id].layer >= 0) happen(Event::Switch);
        return;
      default: break;
    }
    if (prediction.calls.empty()) return;
    const auto [oldest, newest] = std::ranges::minmax(prediction.calls);
    observe_pass(s, oldest, newest);
    for (const int call : prediction.calls) ++calls_[call].passes;
    ++accumulated_;
    happen(s.keeps_graph() ? Event::RetainedPass : Event::Pass);
  }

  void observe_call(const Statement& s, int index) {
    const auto is_trainable = [&](int id) { return model_.requires_grad(id); };
    Event event = Event::Call;
    if (!std::ranges::all_of(program_.layers[s.layer.id].parameters, is_trainable))
      event = Event::FrozenCall;
    if (in_eval_[s.layer.id]) event = Event::EvalCall;
    if (s.options.mode != Mode::Grad) event = Event::UnrecordedCall;
    happen(event);
    calls_[index] = {event, counts_};
    batches_.insert(rows_of(program_, s));
  }

  void observe_pass(const Statement& s, int oldest, int newest) {
    const Call& call = calls_[oldest];
    const auto total = [&](Event event) { return bucket(count_of(counts_, event)); };
    const auto since = [&](Event event) {
      return bucket(count_of(counts_, event) - count_of(call.before, event));
    };
    const auto size = [](int64_t rows) { return bucket(std::max<int64_t>(rows - 1, 0) / 16); };
    const int64_t rows = rows_of(program_, program_.statements[oldest]);
    const bool is_partial =
        !s.inputs.empty() || s.operands.size() < program_.statements[newest].results.size();
    const auto facts = std::to_array<uint32_t>(
        {total(Event::Call),
         total(Event::UnrecordedCall),
         total(Event::EvalCall),
         total(Event::FrozenCall),
         total(Event::Pass),
         total(Event::RetainedPass),
         total(Event::Step),
         total(Event::Switch),
         since(Event::Call),
         since(Event::UnrecordedCall),
         since(Event::EvalCall),
         since(Event::Pass),
         since(Event::Switch),
         bucket(call.passes),
         bucket(accumulated_),
         bucket(std::ssize(in_flight_)),
         bucket(std::ranges::lower_bound(in_flight_, oldest) - in_flight_.begin()),
         bucket(std::ssize(batches_) - 1),
         size(rows),
         *batches_.rbegin() > rows ? 1 + size(*batches_.rbegin()) : 0,
         static_cast<uint32_t>(Event::Call) - static_cast<uint32_t>(call.event),
         static_cast<uint32_t>(model_.states_of(oldest).to_ulong() >> 1),
         (is_partial ? 1U : 0U) + (oldest != newest ? 2U : 0U)});
    // A count of zero is the rule, and says nothing.
    for (uint64_t i = 0; i < facts.size(); ++i) {
      for (uint64_t j = i; j < facts.size() && facts[i] != 0; ++j) {
        if (facts[j] != 0) add(i << 40 | j << 32 | facts[i] << 16 | facts[j]);
      }
    }
    uint64_t order = 1;
    for (size_t back = 1; back <= std::min(kEventsInARow, events_.size()); ++back) {
      order = order << 4 | static_cast<uint64_t>(events_[events_.size() - back]);
    }
    add(uint64_t{1} << 48 | order);
  }

  const Program& program_;
  Model model_;
  std::vector<Call> calls_;    // by statement
  std::vector<bool> in_eval_;  // by layer
  Counts counts_{};
  std::vector<Event> events_;  // a run of one event counts once
  std::vector<int> in_flight_;
  std::set<int64_t> batches_;
  int64_t accumulated_ = 0;  // passes since the last step
  std::bitset<kFeatureCount> has_;
  Features features_;
};

}  // namespace

Features foresee(const Program& program) { return Foresight(program).run(); }

int64_t cost_of(const Program& program) {
  constexpr int64_t kElementsPerStatement = 2000;
  int64_t elements = 0;
  for (const Statement& s : program.statements) {
    for (const Name& operand : s.operands) elements += element_count(program.type(operand).shape);
  }
  return program.size() + elements / kElementsPerStatement;
}

}  // namespace gradsmith::harness
