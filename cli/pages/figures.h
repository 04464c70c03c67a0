// Internal: a finding's pictures, as inline SVG. The page's style sheet gives their colours.
#pragma once

#include <pugixml.hpp>

#include "gradsmith/harness/report/report.h"
#include "gradsmith/harness/run/profile.h"

namespace gradsmith::cli {

// A box for each statement, to the right of those whose tensors or layer it uses.
void draw_graph(pugi::xml_node parent, const harness::ReportedFinding& found);
// A pair of bars for each statement.
void draw_memory(pugi::xml_node parent, const harness::ReportedFinding& found,
                 const harness::MemoryProfile& profile);

}  // namespace gradsmith::cli
