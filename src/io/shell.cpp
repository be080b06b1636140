#include "io/shell.h"

#include <algorithm>
#include <cctype>

#include "base/file.h"
#include "base/format.h"

namespace ingot {

namespace fs = std::filesystem;

std::string shell_path(const fs::path& path) {
  const std::string text = path;
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '_' || c == '-' || c == '/';
  };
  if (std::ranges::all_of(text, is_plain) && !text.starts_with('-')) return text;
  return shell_quoted(path.is_absolute() ? text : "./" + text);
}

void write_script(const fs::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  permissions(file.temporary_path(), fs::perms::owner_exec | fs::perms::group_exec | fs::perms::others_exec,
              fs::perm_options::add);
  file.commit();
}

}  // namespace ingot
