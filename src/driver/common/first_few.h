#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/format.h"

namespace ingot {

// For a message: "a, b, c, d, e and 4 more".
inline std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t kMost = 5;
  if (names.size() <= kMost) return names.empty() ? "none" : join(names, ", ");
  return strformat("{} and {} more", join(std::span(names).first(kMost), ", "), names.size() - kMost);
}

}  // namespace ingot
