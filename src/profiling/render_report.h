// Packages' times and errors as one HTML page that needs no other file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/reporter.h"

namespace ingot {

// If `reference` is empty, the page shows no accuracy.
std::string render_report(const std::vector<std::filesystem::path>& packages, const std::filesystem::path& reference,
                          Reporter& reporter);

}  // namespace ingot
