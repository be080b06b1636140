#include "io/staging_folder.h"

#include <cstdlib>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/temporaries.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStem = ".ingot-staged-";
constexpr std::string_view kRandomPart = "XXXXXX";

using Moves = std::vector<std::pair<fs::path, fs::path>>;

// Lists the renames that merge `from` into `to`. A folder that doesn't exist there yet moves in one rename.
void plan_moves(const fs::path& from, const fs::path& to, Moves& moves) {
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path place = to / entry.path().filename();
    const fs::file_status found = symlink_status(place);
    if (is_directory(entry.symlink_status()) && exists(found)) {
      if (!is_directory(found)) {
        fail("can't write into {}: it is a {}, not a folder", place.string(), is_symlink(found) ? "link" : "file");
      }
      plan_moves(entry.path(), place, moves);
      continue;
    }
    if (is_directory(found)) fail("can't write {}: it is a folder", place.string());
    if (is_other(found)) fail("can't write {}: it is not a regular file", place.string());
    moves.emplace_back(entry.path(), place);
  }
}

}  // namespace

StagingFolder::StagingFolder(fs::path destination) : destination_(std::move(destination)) {
  if (destination_.empty()) destination_ = ".";
  std::error_code error;
  create_directories(destination_, error);
  if (error) fail("can't create the folder {}: {}", destination_.string(), error.message());
  std::string name = destination_ / strformat("{}{}", kStem, kRandomPart);
  const std::scoped_lock lock(temporaries().mutex);
  if (mkdtemp(name.data()) == nullptr) fail("can't write into {}: {}", destination_.string(), system_reason());
  path_ = name;
  temporaries().paths.insert(path_);
}

StagingFolder::~StagingFolder() { remove_temporary(path_); }

void StagingFolder::publish() const {
  const std::scoped_lock lock(temporaries().mutex);
  Moves moves;
  plan_moves(path_, destination_, moves);
  for (const auto& [from, to] : moves) {
    std::error_code error;
    rename(from, to, error);
    if (error) fail("can't write {}: {}", to.string(), error.message());
  }
}

std::string without_staging(std::string message) {
  for (size_t at = message.find(kStem); at != std::string::npos; at = message.find(kStem, at)) {
    message.erase(at, kStem.size() + kRandomPart.size() + 1);
  }
  return message;
}

}  // namespace ingot
