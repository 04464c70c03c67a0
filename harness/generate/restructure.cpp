#include "gradsmith/harness/generate/restructure.h"

#include <algorithm>
#include <array>
#include <map>

#include "gradsmith/harness/generate/generator.h"
#include "gradsmith/harness/generate/trainer.h"
#include "gradsmith/harness/program/black_box.h"

namespace gradsmith::harness {
namespace {

using Statements = std::vector<Statement>;

constexpr int kMostStatements = 200;
constexpr int kLongestStretch = 10;

// Repeating the others would only drive values out of range.
bool belongs_in_a_loop(const Statement& s) {
  constexpr std::array kOps{Op::Call, Op::Del, Op::Step, Op::ZeroGrad, Op::Train, Op::RequiresGrad};
  return s.is_leaf() || s.is_pass() || std::ranges::count(kOps, s.op) > 0;
}

}  // namespace

class Restructurer {
 public:
  Restructurer(const Program& program, Choices& choices, const SubjectLayer& subject_layer)
      : program_(program),
        choices_(choices),
        generator_(choices, subject_layer),
        statements_(program.statements) {
    for (const Statement& s : statements_) {
      for (const Name& name : s.results) reserve(name.text);
      reserve(s.layer.text);
    }
  }

  Program run(const Program& other) && {
    for (int edits = choices_.between(1, 2); edits > 0 && !statements_.empty(); --edits) {
      switch (choices_.below(12)) {
        case 0:
        case 1:
        case 2: repeat(); break;
        case 3: delay(); break;
        case 4: erase(); break;
        case 5: rebatch(); break;
        case 6: splice(other); break;
        case 7:
        case 8: convert(); break;
        default: interrupt();
      }
    }
    if (program_.black_box)
      generator_.style_.largest_tensor =
          std::max(generator_.style_.largest_tensor, kLargestTrainingTensor);
    generator_.number_names_from(next_name_);
    for (Statement& s : statements_) {
      if (generator_.program().size() < kMostStatements) generator_.adopt(std::move(s));
    }
    generator_.end_with_a_gradient();
    return std::move(generator_).finish();
  }

 private:
  int size() const { return static_cast<int>(statements_.size()); }

  // Generated names are a letter and a number.
  void reserve(const std::string& name) {
    constexpr size_t kMostDigits = 8;
    if (name.size() < 2 || name.size() > kMostDigits ||
        name.find_first_not_of("0123456789", 1) != std::string::npos)
      return;
    next_name_ = std::max(next_name_, std::stoi(name.substr(1)) + 1);
  }

  // The place of a statement that fits, or -1.
  template <class Fits>
  int find(Fits fits) {
    const int start = choices_.between(0, size() - 1);
    for (int i = 0; i < size(); ++i) {
      if (fits(statements_[(start + i) % size()])) return (start + i) % size();
    }
    return -1;
  }

  void insert(int place, const Statements& more) {
    statements_.insert(statements_.begin() + place, more.begin(), more.end());
  }

  // With names and data of its own. It leaves the graphs and tensors from before it as they are.
  Statements copy_of(std::span<const Statement> stretch) {
    std::map<std::string, std::string> names;
    const auto is_outer = [&](const Name& name) { return !names.contains(name.text); };
    Statements copy;
    for (Statement s : stretch) {
      const bool reaches_out = std::ranges::any_of(s.operands, is_outer);
      if (!belongs_in_a_loop(s) || (s.op == Op::Del && reaches_out)) continue;
      if (s.is_pass() && reaches_out) s.options.retain_graph = true;
      if (s.is_leaf()) s.options.seed = choices_.below(Generator::kSeeds);
      s.options.lr = s.op == Op::Step ? std::min(s.options.lr, 0.001) : s.options.lr;
      for (auto* used : {&s.operands, &s.inputs}) {
        for (Name& name : *used) name.text = is_outer(name) ? name.text : names[name.text];
      }
      for (Name& name : s.results) {
        std::string& fresh = names[name.text];
        name.text = fresh = name.text[0] + std::to_string(next_name_++);
      }
      copy.push_back(std::move(s));
    }
    return copy;
  }

  void repeat() {
    const int first = choices_.between(0, size() - 1);
    const int length = choices_.between(1, std::min(kLongestStretch, size() - first));
    const Statements stretch(statements_.begin() + first, statements_.begin() + first + length);
    for (int count = draw_repeats(choices_) - 1; count > 0 && size() < kMostStatements; --count) {
      insert(first, copy_of(stretch));
    }
  }

  void delay() {
    const int from =
        find([](const Statement& s) { return s.results.empty() && !s.is_declaration(); });
    if (from < 0) return;
    const int to = choices_.between(from, size() - 1);
    std::rotate(statements_.begin() + from, statements_.begin() + from + 1,
                statements_.begin() + to + 1);
  }

  // Without its passes or its steps, a loop piles up graphs or gradients.
  void erase() {
    const auto first = statements_.begin() + choices_.between(0, size() - 1);
    const auto last = first + choices_.between(1, static_cast<int>(statements_.end() - first));
    const Op only = choices_.percent(50) ? first->op : Op::Subject;
    const auto goes = [&](const Statement& s) {
      return !s.is_declaration() && (only == Op::Subject || s.op == only);
    };
    statements_.erase(std::remove_if(first, last, goes), last);
  }

  // Over a stretch: inputs that need a gradient or not, skipped batches, or outputs finished apart.
  void convert() {
    const int first = choices_.between(0, size() - 1);
    const uint32_t kind = choices_.below(4);
    for (int i = std::min(first + draw_repeats(choices_), size()) - 1; i >= first; --i) {
      Statement& s = statements_[i];
      if (kind < 2 && s.op == Op::Tensor) s.options.requires_grad = kind == 1;
      if (kind == 2 && s.op == Op::Backward) s = {.op = Op::Del, .operands = s.operands};
      if (kind != 3 || s.op != Op::Backward || s.operands.size() < 2) continue;
      Statement later = s;
      later.operands.erase(later.operands.begin());
      s.operands.resize(1);
      s.options.retain_graph = choices_.percent(50);
      insert(std::min(i + choices_.between(1, kLongestStretch), size()), {later});
    }
  }

  void rebatch() {
    const BlackBox* box = program_.black_box.get();
    const int call = find([](const Statement& s) { return s.op == Op::Call; });
    if (box == nullptr || !box->has_batch() || call < 0) return;
    const bool is_large = choices_.percent(50);
    const int64_t rows = is_large
                             ? draw_large_batch(choices_, box->largest_batch(), box->batch_multiple)
                             : generator_.pick_batch(*box);
    int count = is_large || choices_.percent(30) ? 1 : draw_repeats(choices_);
    for (int i = call; i < size() && count > 0; ++i) {
      if (statements_[i].op != Op::Call) continue;
      give_rows(std::vector(statements_[i].operands), rows, *box);
      --count;
    }
  }

  void give_rows(const std::vector<Name>& operands, int64_t rows, const BlackBox& box) {
    for (Statement& s : statements_) {
      if (!s.is_leaf()) continue;
      const size_t input =
          std::ranges::find(operands, s.results[0].text, &Name::text) - operands.begin();
      if (input >= std::min(operands.size(), box.inputs.size()) || !box.inputs[input].batched)
        continue;
      if (s.op == Op::Example) s.options.batch = rows;
      if (!s.options.shape.empty()) s.options.shape[0] = rows;
    }
  }

  void splice(const Program& other) {
    if (other.layers.empty() || program_.layers.empty()) return;
    const std::string& own = program_.layers[0].name;
    Statements more = other.statements;
    for (Statement& s : more) {
      if (s.layer.id >= 0) s.layer.text = own;
      for (auto* used : {&s.operands, &s.inputs}) {
        for (Name& name : *used) {
          if (other.tensors[name.id].layer >= 0) name.text.replace(0, name.text.find('.'), own);
        }
      }
    }
    insert(choices_.between(1, size()), copy_of(more));
  }

  // A phase of other calls, or what an optimiser does, at some time after a call.
  void interrupt() {
    const int at = find([](const Statement& s) { return s.op == Op::Call; });
    if (at < 0) return;
    Statement call = statements_[at];
    const int place = choices_.between(at + 1, choices_.percent(50) ? at + 1 : size());
    const auto layer = std::ranges::find(program_.layers, call.layer.text, &LayerInfo::name);
    Statement on{.op = Op::Train, .layer = call.layer};
    const uint32_t kind = choices_.below(6);
    if (kind == 0) {
      on.op = choices_.percent(70) ? Op::Step : Op::ZeroGrad;
      on.options.lr = 0.001;
      return insert(place, {on});
    }
    if (kind <= 2 && layer != program_.layers.end() && !layer->parameters.empty()) {
      on = {.op = Op::RequiresGrad,
            .operands = {{program_.tensors[choices_.among(layer->parameters)].name}}};
    }
    Statement off = on;
    off.options.flag = false;
    call.options.mode = choices_.among(
        std::array{Mode::Grad, Mode::Grad, Mode::NoGrad, Mode::NoGrad, Mode::Inference});
    Statements stretch{call};
    if (call.options.mode == Mode::Grad && choices_.percent(50))
      stretch.push_back({.op = Op::Backward, .operands = call.results});
    const bool outlasts = choices_.percent(30);
    if (kind <= 4) insert(outlasts ? choices_.between(place, size()) : place, {on});
    int count = choices_.percent(50) ? 1 : draw_repeats(choices_);
    if (outlasts && kind <= 4) count = 0;
    for (; count > 0; --count) insert(place, copy_of(stretch));
    if (kind <= 4) insert(place, {off});
  }

  const Program& program_;
  Choices& choices_;
  Generator generator_;
  Statements statements_;
  int next_name_ = 0;
};

Program restructure(const Program& program, const Program& other, Choices& choices,
                    const SubjectLayer& subject_layer) {
  return Restructurer(program, choices, subject_layer).run(other);
}

}  // namespace gradsmith::harness
