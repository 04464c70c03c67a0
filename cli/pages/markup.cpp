#include "gradsmith/cli/pages/markup.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "gradsmith/cli/pages/pages.h"
#include "gradsmith/harness/program/text.h"

namespace gradsmith::cli {
namespace {

// XML has no way to write most control characters, nor U+FFFE and U+FFFF.
std::string writable(std::string_view bytes) {
  std::string text = harness::as_valid_text(std::string(bytes));
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; }, ' ');
  for (const char* barred : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}) {
    for (size_t at = 0; (at = text.find(barred, at)) != std::string::npos;) text[at + 2] = '\xBD';
  }
  return text;
}

[[noreturn]] void cannot_write(const std::filesystem::path& path) {
  throw harness::InputError(
      fmt::format("{}: cannot write the file: {}", path.string(), std::strerror(errno)));
}

}  // namespace

pugi::xml_node add(pugi::xml_node parent, const char* name,
                   std::initializer_list<Attribute> attributes, std::string_view text) {
  pugi::xml_node element = parent.append_child(name);
  for (const Attribute& each : attributes)
    element.append_attribute(each.name) = writable(each.value).c_str();
  if (!text.empty()) element.text() = writable(text).c_str();
  return element;
}

void prepare_page(const std::filesystem::path& path) {
  if (std::error_code ignored; path.has_parent_path())
    std::filesystem::create_directories(path.parent_path(), ignored);
  // Emptied now, so that a run that dies does not leave an earlier one's pass.
  if (!std::ofstream(path)) cannot_write(path);
}

void save(const pugi::xml_document& document, unsigned format, const std::filesystem::path& path) {
  std::ofstream file(path);
  document.save(file, "  ", format, pugi::encoding_utf8);
  if (!file.flush()) cannot_write(path);
}

}  // namespace gradsmith::cli
