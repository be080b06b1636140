// Text formatting. fmt's implementation is compiled once, in format.cpp, so that nothing links to libfmt.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace ingot {

std::string vstrformat(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string strformat(fmt::format_string<Args...> pattern, Args&&... arguments) {
  return vstrformat(pattern, fmt::make_format_args(arguments...));
}

// Joins `describe(item)` for each item.
template <class Range, class Describe>
std::string join(const Range& items, std::string_view separator, Describe describe) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += describe(item);
    first = false;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return strformat("{}", item); });
}

// One word of a POSIX shell that stands for exactly this text.
std::string shell_quoted(std::string_view text);

}  // namespace ingot
