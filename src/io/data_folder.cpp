#include "io/data_folder.h"

#include "base/process.h"

namespace ingot {

std::optional<std::filesystem::path> user_data_folder() {
  using std::filesystem::path;
  if (const auto folder = environment_variable("INGOT_DATA_DIR")) return *folder;
  if (const auto data = environment_variable("XDG_DATA_HOME")) return path(*data) / "ingot";
  if (const auto home = environment_variable("HOME")) return path(*home) / ".local/share/ingot";
  return std::nullopt;
}

}  // namespace ingot
