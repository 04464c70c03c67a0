// Internal: the expressions of a repro, in one dialect.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "gradsmith/harness/program/program.h"
#include "gradsmith/harness/repro/dialect.h"

namespace gradsmith::harness {

using Texts = std::vector<std::string>;

template <class... Arguments>
std::string fill(std::string_view form, Arguments&&... arguments) {
  return fmt::format(fmt::runtime(form), std::forward<Arguments>(arguments)...);
}

struct Wording {
  const Dialect& dialect;
  const std::string& device;

  std::string list(const std::vector<std::string>& items) const;
  std::string list(const Shape& shape) const;
  std::string_view flag(bool value) const { return value ? dialect.yes : dialect.no; }
  // Its name in the layer, and in the reference if that differs.
  std::string names(const BlackBox& box, size_t member, bool is_buffer) const;
  std::string member(const std::string& layer, const BlackBox& box, size_t index,
                     bool is_buffer) const;
  std::string placed(const std::string& tensor, DType dtype) const;
  std::string_view name_of(DType dtype) const;
  std::string indented(std::string_view text) const;
  std::string in_mode(const Statement& call, const std::string& code) const;

  // In ops.cpp. `in` names the statement's operands.
  Texts operands(const Program& program, const Statement& s, Texts in) const;
  std::string plain_op(const Program& program, const Statement& s, Texts in) const;
  // These two are for Python only. A region takes its layers' parameters after its own inputs.
  std::string plain_call(const Program& program, const Statement& call, Texts in) const;
  std::string region(const Program& program, const Statement& call) const;
};

// A program's name, made safe from keywords and from the repro's own names.
std::string identifier(const std::string& name);
std::string parameter_identifier(const std::string& name);
std::string quoted(const std::string& text);

}  // namespace gradsmith::harness
