#define FMT_HEADER_ONLY
#include "base/format.h"

#include <fmt/format.h>

namespace ingot {

std::string vstrformat(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string shell_quoted(std::string_view text) {
  return "'" + join(text, "", [](char c) { return c == '\'' ? std::string("'\\''") : std::string(1, c); }) + "'";
}

}  // namespace ingot
