#include "gradsmith/harness/report/files.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <system_error>

#include "gradsmith/harness/program/text.h"

namespace gradsmith::harness {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const fs::path& path, std::string_view cause) {
  throw InputError(fmt::format("{}: {}", path.string(), cause));
}

}  // namespace

std::vector<fs::path> programs_under(const fs::path& folder) {
  std::vector<fs::path> files;
  try {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.path().extension() == ".grad" && !entry.is_directory()) files.push_back(entry);
    }
  } catch (const fs::filesystem_error& error) {
    fail(folder, error.code().message());
  }
  std::ranges::sort(files);
  return files;
}

std::vector<fs::path> programs_at(const fs::path& path) {
  if (std::error_code error; !fs::is_directory(path, error)) return {path};
  std::vector<fs::path> files = programs_under(path);
  if (files.empty()) fail(path, "the folder has no .grad programs");
  return files;
}

void prepare_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail(folder, "cannot create the folder: " + error.message());
  if (access(folder.c_str(), W_OK) != 0) fail(folder, "the folder is not writable");
}

void save_findings(const Report& report, const fs::path& folder) {
  for (const ReportedFinding& found : report.findings) {
    const std::string text = to_grad_file(found, report.subject);
    const fs::path path = folder / fmt::format("{}-{:016x}.grad", to_text(found.finding.kind),
                                               std::hash<std::string>()(text));
    if (!(std::ofstream(path) << text << std::flush)) fail(path, "cannot write the file");
  }
}

}  // namespace gradsmith::harness
