// Internal: the command's dealings with the file system. These throw harness::InputError.
#pragma once

#include <filesystem>
#include <vector>

#include "gradsmith/harness/report/report.h"

namespace gradsmith::cli {

// A file itself, or the `.grad` files anywhere under a folder, in order.
std::vector<std::filesystem::path> programs_at(const std::filesystem::path& path);

// Fails now, so that no run is lost to a folder that cannot take its findings.
void prepare_folder(const std::filesystem::path& folder);
// Each finding as a `.grad` file named after its content, so earlier ones are never replaced.
void save_findings(const harness::Report& report, const std::filesystem::path& folder);

}  // namespace gradsmith::cli
