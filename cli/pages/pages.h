// Internal: the report as files for other programs and for people. These throw InputError.
#pragma once

#include <filesystem>

#include "gradsmith/harness/report/report.h"
#include "gradsmith/harness/run/runner.h"

namespace gradsmith::cli {

// Fails now, so that no run is lost to a file that cannot be written.
void prepare_page(const std::filesystem::path& path);

void write_junit(const harness::Report& report, const std::filesystem::path& path);
// Runs each finding's program again, for its memory.
void write_html(const harness::Report& report, const harness::Subject& subject,
                harness::Seconds patience, const std::filesystem::path& path);

}  // namespace gradsmith::cli
