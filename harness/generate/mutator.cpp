#include "gradsmith/harness/generate/mutator.h"

#include <array>
#include <string>

#include "gradsmith/harness/generate/generator.h"
#include "gradsmith/harness/program/ops.h"

namespace gradsmith::harness {
namespace {

constexpr uint32_t kNameNumbers = 10'000;

void change_literal(Statement& s, Choices& choices) {
  if (info(s.op).fields.empty()) return;
  const Field& field = *choices.among(info(s.op).fields);
  Literal value = field.get(s.options);
  if (!field.words.empty()) {
    value = choices.among(field.words);
  } else if (auto* shape = std::get_if<Shape>(&value)) {
    const int size = choices.between(0, 17);
    if (!shape->empty()) (*shape)[choices.below(shape->size())] = size;
  } else if (std::holds_alternative<double>(value)) {
    value = choices.among(std::array{0.0, 1.0, -1.0, 0.01, 100.0, 1e-30, 1e30});
  } else {
    value = int64_t{choices.between(0, 17)};
  }
  field.set(s.options, value);
}

void change_op(Statement& s, Choices& choices) {
  const OpInfo other = choices.among(all_ops());
  if (other.takes == info(s.op).takes && other.fields == info(s.op).fields) s.op = other.op;
}

void change_body(Region& region, Choices& choices) {
  std::vector<std::string> names = region.parameters;
  for (const Statement& s : region.body) names.push_back(s.results[0].text);
  const std::string other = choices.among(names);
  if (region.body.empty() || choices.percent(25)) {
    region.returned[choices.below(region.returned.size())] = other;
    return;
  }
  Statement& s = region.body[choices.below(region.body.size())];
  switch (choices.below(4)) {
    case 0: change_literal(s, choices); break;
    case 1: change_op(s, choices); break;
    case 2: s.operands[choices.below(s.operands.size())].text = other; break;
    default: std::swap(s, region.body[choices.below(region.body.size())]);
  }
}

void prefix_layers(Statement& s, const std::string& prefix) {
  if (!s.layer.text.empty()) s.layer.text.insert(0, prefix);
  if (!s.region) return;
  edit_region(s, [&](Region& region) {
    for (Statement& inner : region.body) prefix_layers(inner, prefix);
  });
}

}  // namespace

Program mutate(const Program& program, Choices& choices, const SubjectLayer& subject_layer) {
  std::vector<Statement> statements = program.statements;
  const uint32_t place = choices.below(statements.size());
  Statement& s = statements[place];
  int inserted = 0;
  constexpr uint32_t kInBody = 8;
  switch (s.region && choices.percent(75) ? kInBody : choices.below(8)) {
    case kInBody: edit_region(s, [&](Region& region) { change_body(region, choices); }); break;
    case 0: statements.erase(statements.begin() + place); break;
    case 1: change_literal(s, choices); break;
    case 2: change_op(s, choices); break;
    case 3:
      if (!s.operands.empty() && !program.tensors.empty()) {
        const std::string other = choices.among(program.tensors).name;
        s.operands[choices.below(s.operands.size())].text = other;
      }
      break;
    case 4: std::swap(s, statements[choices.below(statements.size())]); break;
    case 5: statements.push_back(Statement(s)); break;
    default: inserted = choices.between(1, 4);
  }

  Generator generator(choices, subject_layer);
  generator.number_names_from(static_cast<int>(choices.below(kNameNumbers)));
  for (size_t i = 0; i < statements.size(); ++i) {
    generator.adopt(std::move(statements[i]));
    if (i == place) generator.extend(inserted);
  }
  return std::move(generator).finish();
}

Program cross(const Program& first, const Program& second, Choices& choices,
              const SubjectLayer& subject_layer) {
  Generator generator(choices, subject_layer);
  const int kept = choices.between(1, first.size());
  for (int i = 0; i < kept; ++i) generator.adopt(first.statements[i]);
  const std::string prefix(1, static_cast<char>('a' + choices.below(26)));
  for (Statement s : second.statements) {
    prefix_layers(s, prefix);
    for (auto* names : {&s.results, &s.operands, &s.inputs}) {
      for (Name& name : *names) name.text.insert(0, prefix);
    }
    generator.adopt(std::move(s));
  }
  generator.extend(3);
  return std::move(generator).finish();
}

}  // namespace gradsmith::harness
