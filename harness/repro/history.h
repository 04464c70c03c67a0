// Internal: a program's statements, and the assertion among them, as the body of a function.
#pragma once

#include <string>
#include <vector>

#include "gradsmith/harness/repro/dialect.h"
#include "gradsmith/harness/repro/repro.h"

namespace gradsmith::harness {

// Expressions that the history and the code around it share.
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
};

// A program's name, made safe from keywords and from the repro's own names.
std::string identifier(const std::string& name);
std::string quoted(const std::string& text);

std::string history_of(const ReportedFinding& found, const Wording& wording);

}  // namespace gradsmith::harness
