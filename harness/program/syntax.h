// Internal: one line's grammar, before any word has a meaning.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace gradsmith::harness::syntax {

// Every string_view points into the line, which is how an error finds its column.
struct Argument {
  std::string_view keyword;  // empty if given by position
  std::string_view text;     // a word, a number or a whole list
  bool is_list = false;
  std::vector<std::string_view> items;
};

struct Line {
  bool declares_layer = false;
  bool is_del = false;
  bool opens_region = false;  // the callee is its name
  bool is_return = false;
  bool closes_region = false;  // alone, or after `return`
  std::vector<std::string_view> targets;
  std::string_view callee;
  std::vector<Argument> arguments;
};

struct Error : std::runtime_error {
  Error(const std::string& message, std::string_view where)
      : std::runtime_error(message), place(where) {}
  std::string_view place;
};

bool is_word(std::string_view token);

// Empty for a blank line or a comment. Throws Error.
std::optional<Line> read_line(std::string_view line);

}  // namespace gradsmith::harness::syntax
