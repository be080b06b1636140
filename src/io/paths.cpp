#include "io/paths.h"

#include <set>

#include "base/error.h"
#include "base/file.h"

namespace ingot {
namespace {

// If a link can't be followed, the path is taken as it is. Reading or writing the file will report the cause.
std::filesystem::path resolved(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path real = weakly_canonical(absolute(path), error);
  return error ? absolute(path).lexically_normal() : real;
}

}  // namespace

void check_outputs(const std::vector<std::filesystem::path>& outputs,
                   const std::vector<std::filesystem::path>& inputs) {
  std::set<std::filesystem::path> taken;
  for (const auto& input : inputs) taken.insert(resolved(input));
  for (const auto& output : outputs) {
    if (!output.has_filename()) fail("can't write '{}': it is not a file's name", output.string());
    const AtomicFile never_committed(output);
    if (!taken.insert(resolved(output)).second) {
      fail("can't write {}: this command reads or writes it as something else too", output.string());
    }
  }
}

}  // namespace ingot
