#include "workflow/common/paths.h"

#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/process.h"

namespace ingot {

void check_outputs(const std::vector<std::filesystem::path>& outputs,
                   const std::vector<std::filesystem::path>& inputs) {
  std::set<std::filesystem::path> taken;
  std::error_code left_to_its_reader;
  for (const auto& input : inputs) taken.insert(weakly_canonical(absolute(input), left_to_its_reader));
  for (const auto& output : outputs) {
    if (!output.has_filename()) fail("can't write '{}': it is not a file's name", output.string());
    const AtomicFile never_committed(output);
    if (!taken.insert(weakly_canonical(absolute(output))).second) {
      fail("can't write {}: this command reads or writes it as something else too", output.string());
    }
  }
}

std::filesystem::path reference_beside(std::filesystem::path file) { return file.replace_extension(".reference.npz"); }

std::optional<std::filesystem::path> user_data_folder() {
  using std::filesystem::path;
  if (const auto folder = environment_variable("INGOT_DATA_DIR")) return *folder;
  if (const auto data = environment_variable("XDG_DATA_HOME")) return path(*data) / "ingot";
  if (const auto home = environment_variable("HOME")) return path(*home) / ".local/share/ingot";
  return std::nullopt;
}

}  // namespace ingot
