#pragma once

#include <string_view>

namespace ingot {

// page.html with its style and scripts inside it, as they were when Ingot was built.
std::string_view report_page();

}  // namespace ingot
