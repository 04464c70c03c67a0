// Internal: pages are built as trees, so no text of a user's can become markup.
#pragma once

#include <fmt/format.h>
#include <pugixml.hpp>

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace gradsmith::cli {

struct Attribute {
  template <class Value>
  Attribute(const char* key, const Value& content) : name(key), value(fmt::to_string(content)) {}
  const char* name;
  std::string value;
};

// Returns the new element.
pugi::xml_node add(pugi::xml_node parent, const char* name,
                   std::initializer_list<Attribute> attributes = {}, std::string_view text = {});
// Throws InputError.
void save(const pugi::xml_document& document, unsigned format, const std::filesystem::path& path);

}  // namespace gradsmith::cli
