// Folders of programs. These throw InputError.
#pragma once

#include <filesystem>
#include <vector>

#include "gradsmith/harness/report/report.h"

namespace gradsmith::harness {

// The `.grad` files anywhere under a folder, in order.
std::vector<std::filesystem::path> programs_under(const std::filesystem::path& folder);
// A file itself, or the programs under a folder, which must have some.
std::vector<std::filesystem::path> programs_at(const std::filesystem::path& path);

// Fails now, so that no run is lost to a folder that cannot take its findings.
void prepare_folder(const std::filesystem::path& folder);
// Each finding as a `.grad` file named after its content, so earlier ones are never replaced.
void save_findings(const Report& report, const std::filesystem::path& folder);

}  // namespace gradsmith::harness
