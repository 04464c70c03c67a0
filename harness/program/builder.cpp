#include "gradsmith/harness/program/builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <unordered_set>

#include "gradsmith/harness/program/black_box.h"

namespace gradsmith::harness {
namespace {

// Small tensors cost their bookkeeping.
int64_t values_in(const TensorType& type) {
  return std::max<int64_t>(64, element_count(type.shape));
}

void check_shape(const Shape& shape) {
  if (std::ssize(shape) > limits::kRank) {
    throw StatementError(
        fmt::format("{} dimensions are past the limit of {}", shape.size(), limits::kRank));
  }
  Shape counted = shape;
  for (int64_t& size : counted) {
    if (size < 0)
      throw StatementError(fmt::format("the shape {} has a negative size", to_text(shape)));
    // An empty tensor with a huge size would still make kernels loop, or its sums huge.
    size = std::max<int64_t>(size, 1);
  }
  if (element_count(counted) > limits::kTensorElements) {
    throw StatementError(fmt::format("a tensor of shape {} is past the limit of {} elements",
                                     to_text(shape), limits::kTensorElements));
  }
}

void check_operand_count(const Statement& s) {
  const OpInfo& op = info(s.op);
  const size_t count = s.operands.size();
  const size_t wanted = op.takes == Takes::TwoTensors ? 2 : op.takes == Takes::Tensor ? 1 : 0;
  if (op.takes == Takes::Tensors ? count > 0 : count == wanted) return;
  const std::string_view name = s.op == Op::Call ? s.layer.text : op.name;
  throw StatementError(op.takes == Takes::Tensors
                           ? fmt::format("{} needs at least one tensor", name)
                           : fmt::format("{} takes {} tensor(s), not {}", name, wanted, count),
                       std::string(name));
}

// Integers and masks can only be passed on, and an example's rows must stay what they are.
void check_special_operands(const Program& program, const Statement& s) {
  const bool passes_on = s.op == Op::Clone || s.op == Op::Detach || s.op == Op::Write ||
                         s.op == Op::Del || black_box_of(program, s) != nullptr;
  for (const Name& name : s.operands) {
    const TensorType& type = program.type(name);
    if (passes_on || (type.example < 0 && type.dtype != DType::Other)) continue;
    throw StatementError(
        fmt::format("{} can only be passed to the layer, cloned, detached, written or deleted",
                    name.text),
        name.text);
  }
}

}  // namespace

Builder::Builder(SubjectLayer subject_layer) : subject_layer_(std::move(subject_layer)) {
  if (subject_layer_) program_.black_box = subject_layer_->black_box;
}

bool Builder::is_layer(const std::string& name) const {
  const auto found = names_.find(name);
  return found != names_.end() && found->second.is_layer;
}

void Builder::resolve(Name& name, bool as_layer) const {
  const auto fail = [&](std::string_view problem) {
    return StatementError(fmt::format("{} {}", name.text, problem), name.text);
  };
  const auto found = names_.find(name.text);
  if (found == names_.end()) throw fail("is not defined");
  const Binding& binding = found->second;
  if (binding.deleted) throw fail("was deleted");
  if (binding.is_layer != as_layer) {
    throw fail(as_layer ? "is a tensor, not a layer" : "is a layer, not a tensor");
  }
  name.id = binding.id;
}

void Builder::check_new_names(const Statement& s) const {
  std::unordered_set<std::string_view> seen;
  const auto check_new = [&](const std::string& name) {
    if (name.find('.') != std::string::npos) {
      throw StatementError("a new name cannot contain a dot", name);
    }
    if (is_bound(name) || (s.results.size() > 1 && !seen.insert(name).second)) {
      throw StatementError(fmt::format("{} is already bound; a name is bound once", name),
                           "=" + name);
    }
  };
  if (s.is_declaration()) check_new(s.layer.text);
  for (const Name& result : s.results) check_new(result.text);
  if (s.op != Op::Del) return;
  for (const Name& name : s.operands) {
    if (program_.tensors[name.id].layer >= 0) {
      throw StatementError("a parameter cannot be deleted", name.text);
    }
    if (!seen.insert(name.text).second) {
      throw StatementError(fmt::format("{} is deleted twice", name.text), name.text);
    }
  }
}

int64_t Builder::values_behind(const Statement& s) const {
  int64_t total = 0;
  for (const Name& operand : s.operands) total += costs_[operand.id].behind;
  if (s.op == Op::Call) {
    for (const int id : program_.layers[s.layer.id].parameters) total += costs_[id].behind;
  }
  return std::min(total, tensor_values_);
}

int64_t Builder::values_recorded(const Checked& checked) const {
  const Statement& s = checked.statement;
  const auto aliases = [&](int id) { return alias_values_[costs_[id].aliases]; };
  int64_t total = 0;
  for (const TensorType& type : checked.results) total += values_in(type);
  if (s.is_pass()) total += values_behind(s);
  if (s.is_pass() || s.op == Op::Call) {
    for (const Name& operand : s.operands) total += values_in(program_.type(operand));
  }
  if (s.op == Op::Write || s.op == Op::ReluInPlace) total += aliases(s.operands[0].id);
  if (s.op == Op::Step || s.op == Op::Call) {
    for (const int id : program_.layers[s.layer.id].parameters) {
      total += s.op == Op::Step ? aliases(id) : values_in(program_.tensors[id].type);
    }
  }
  return total;
}

Builder::Checked Builder::check(Statement statement) const {
  if (program_.size() >= limits::kStatements) {
    throw StatementError(
        fmt::format("the program is past the limit of {} statements", limits::kStatements));
  }
  Checked checked{std::move(statement)};
  Statement& s = checked.statement;
  const OpInfo& op = info(s.op);
  s.layer.id = -1;
  if (s.op == Op::Call || op.takes == Takes::Layer) resolve(s.layer, true);
  check_operand_count(s);
  for (Name& name : s.operands) resolve(name, false);
  for (Name& name : s.inputs) resolve(name, false);
  check_new_names(s);
  if (program_.black_box) check_special_operands(program_, s);
  if (s.options.seed < 0 || s.options.seed > std::numeric_limits<uint32_t>::max()) {
    throw StatementError("seed must lie between 0 and 4294967295", "seed");
  }

  if (op.rule != nullptr) checked.results = op.rule(program_, s);
  if (checked.results.size() != s.results.size()) {
    const std::string_view name = s.op == Op::Call ? s.layer.text : op.name;
    throw StatementError(fmt::format("{} gives {} result(s), but {} name(s) are bound", name,
                                     checked.results.size(), s.results.size()));
  }
  if (s.op == Op::Subject && !subject_layer_) {
    throw StatementError("this subject has no subject() layer; choose one with --subject",
                         "subject");
  }
  if (s.is_declaration()) {
    checked.signature = s.op == Op::Linear ? linear_signature(s.options) : *subject_layer_;
    const BlackBox* box = checked.signature.black_box.get();
    for (const auto& parameter : checked.signature.parameters) {
      // A user's parameter may have any strides.
      checked.results.push_back(
          box ? TensorType{parameter.shape, box->parameters[checked.results.size()].dtype, false}
              : TensorType{parameter.shape});
    }
  }
  for (const TensorType& type : checked.results) check_shape(type.shape);
  checked.values = values_recorded(checked);
  if (total_values_ + checked.values > limits::kTotalValues) {
    throw StatementError(
        fmt::format("the program's tensors and gradients are past the limit of {} values in total",
                    limits::kTotalValues));
  }
  return checked;
}

int Builder::bind_tensor(std::string name, TensorType type, const Statement& maker) {
  const auto id = static_cast<int>(program_.tensors.size());
  const int64_t values = values_in(type);
  const bool is_alias = info(maker.op).is_view || maker.op == Op::Detach;
  const int aliases = is_alias ? costs_[maker.operands[0].id].aliases : id;
  costs_.push_back({values + values_behind(maker), aliases});
  alias_values_.push_back(0);
  alias_values_[aliases] += values;
  tensor_values_ += values;
  names_[name] = {id, false};
  program_.tensors.push_back(
      {std::move(name), std::move(type), maker.is_declaration() ? maker.layer.id : -1});
  return id;
}

const Statement& Builder::commit(Checked checked) {
  Statement& s = checked.statement;
  total_values_ += checked.values;
  if (s.is_declaration()) {
    s.layer.id = static_cast<int>(program_.layers.size());
    names_[s.layer.text] = {s.layer.id, true};
    LayerInfo layer{s.layer.text, std::move(checked.signature), {}, s.op == Op::Subject};
    for (size_t i = 0; i < checked.results.size(); ++i) {
      const std::string name = layer.name + "." + layer.signature.parameters[i].name;
      layer.parameters.push_back(bind_tensor(name, std::move(checked.results[i]), s));
    }
    program_.layers.push_back(std::move(layer));
  }
  for (size_t i = 0; i < s.results.size(); ++i) {
    s.results[i].id = bind_tensor(s.results[i].text, std::move(checked.results[i]), s);
  }
  if (s.op == Op::Del) {
    for (const Name& name : s.operands) names_.at(name.text).deleted = true;
  }
  return program_.statements.emplace_back(std::move(s));
}

bool Builder::try_add(Statement statement) {
  try {
    add(std::move(statement));
    return true;
  } catch (const StatementError&) {
    return false;
  }
}

Program salvage(std::vector<Statement> statements, const SubjectLayer& subject_layer) {
  Builder builder(subject_layer);
  for (Statement& statement : statements) builder.try_add(std::move(statement));
  return std::move(builder).finish();
}

}  // namespace gradsmith::harness
