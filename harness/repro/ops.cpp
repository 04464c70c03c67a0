// Forward statements as plain PyTorch. A compiler is handed the same text that its repros hold.
#include "gradsmith/harness/program/ops.h"

#include <fmt/ranges.h>

#include "gradsmith/harness/repro/repro.h"
#include "gradsmith/harness/repro/wording.h"

namespace gradsmith::harness {
namespace {

Texts identifiers(const std::vector<Name>& names) {
  Texts texts;
  for (const Name& name : names) texts.push_back(identifier(name.text));
  return texts;
}

// A region's own tensors may be named like the regions that it calls.
std::string function_name(const LayerInfo& region) { return region.name + "_region"; }

Texts with_parameters(Texts texts, const Program& program, const LayerInfo& layer) {
  for (const int id : layer.parameters) {
    texts.push_back(parameter_identifier(program.tensors[id].name));
  }
  return texts;
}

}  // namespace

Texts Wording::operands(const Program& program, const Statement& s, Texts in) const {
  for (size_t i = 0; i < in.size(); ++i) {
    if (copies_operand(program, s, i)) in[i] = fill(dialect.dense_copy, in[i]);
  }
  return in;
}

std::string Wording::plain_op(const Program& program, const Statement& s, Texts in) const {
  in = operands(program, s, std::move(in));
  in.resize(2);
  const Shape& shape = program.type(s.operands[0]).shape;
  const auto range = [&] { return range_of(s.options, shape); };
  switch (s.op) {
    case Op::Gelu: return fill(dialect.gelu, in[0]);
    case Op::Clone: return fill(dialect.dense_copy, in[0]);
    case Op::Transpose: return in[0] + (shape.size() < 2 ? ".t()" : ".transpose(-2, -1)");
    case Op::Reshape:
      return fmt::format("{}.reshape({})", in[0], list(program.type(s.results[0]).shape));
    case Op::Slice:
      return fmt::format("{}.narrow({}, {}, {})", in[0], range().dim, range().start,
                         range().end - range().start);
    case Op::Cat: return fmt::format("{}cat({}, {})", dialect.torch, list(in), range().dim);
    case Op::Split: {
      const int64_t size = shape[range().dim];
      return fmt::format("{}.split_with_sizes({}, {})", in[0],
                         list(Shape{size - size / 2, size / 2}), range().dim);
    }
    default: {
      const std::string code = fill(info(s.op).code, in[0], in[1]);
      return copies_operand(program, s, 0) ? fill(dialect.dense_copy, code) : code;
    }
  }
}

std::string Wording::plain_call(const Program& program, const Statement& call, Texts in) const {
  const LayerInfo& layer = program.layers[call.layer.id];
  in = with_parameters(operands(program, call, std::move(in)), program, layer);
  if (layer.region) return fmt::format("{}({})", function_name(layer), fmt::join(in, ", "));
  const TensorType& x = program.type(call.operands[0]);
  if (x.dtype != DType::F32) in[0] += ".float()";
  const std::string product = fmt::format("torch.nn.functional.linear({})", fmt::join(in, ", "));
  // A layer's output is no view.
  return placed(x.shape.size() == 2 ? product : product + ".clone()", x.dtype);
}

std::string Wording::region(const Program& program, const Statement& call) const {
  const LayerInfo& layer = program.layers[call.layer.id];
  Texts inputs;
  for (const std::string& name : layer.region->parameters) inputs.push_back(identifier(name));
  Texts lines;
  for (size_t i = 0; i < call.inlined.size(); ++i) {
    const Statement& s = call.inlined[i];
    const bool is_region = s.op == Op::Call && program.layers[s.layer.id].region;
    if (is_region) lines.push_back(region(program, s));
    const Texts results = identifiers(s.results);
    const Texts in = identifiers(s.operands);
    const std::string code =
        fill(dialect.bind, is_region || results.size() > 1 ? list(results) : results[0],
             s.op == Op::Call ? plain_call(program, s, in) : plain_op(program, s, in));
    lines.push_back(in_mode(layer.region->body[i], code));
  }
  Texts returned;
  for (const std::string& name : layer.region->returned) returned.push_back(identifier(name));
  lines.push_back(fill(dialect.give_back, list(returned)));
  return fmt::format("def {}({}):\n{}", function_name(layer),
                     fmt::join(with_parameters(inputs, program, layer), ", "),
                     indented(fmt::to_string(fmt::join(lines, "\n"))));
}

std::string region_in_python(const Program& program, const Statement& call) {
  return Wording{kPython, ""}.region(program, call);
}

}  // namespace gradsmith::harness
