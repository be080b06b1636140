#include "base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

namespace ingot {
namespace {

namespace fs = std::filesystem;

// Returns the folders of this process's control group and of the groups above it. `controller` names one of cgroup v1,
// or is empty for v2. A container often has its own group mounted as the top one, and then the other folders don't
// exist.
std::vector<fs::path> groups_of(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders{root / "sys/fs/cgroup" / controller};
  std::ifstream list(root / "proc/self/cgroup");
  // A line is "ID:CONTROLLER,CONTROLLER:PATH".
  for (std::string id, controllers, path;
       std::getline(list, id, ':') && std::getline(list, controllers, ':') && std::getline(list, path);) {
    if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    for (const fs::path& name : fs::path(path).relative_path()) folders.push_back(folders.back() / name);
    break;
  }
  return folders;
}

// A file that is missing, or that says "max" or -1, sets no limit.
int64_t read_limit(std::istream& file) {
  int64_t limit = 0;
  return file >> limit && limit > 0 ? limit : INT64_MAX;
}

int64_t read_limit(const fs::path& path) {
  std::ifstream file(path);
  return read_limit(file);
}

int64_t processors_for(int64_t quota, int64_t period) {
  return quota == INT64_MAX || period == INT64_MAX ? INT64_MAX : (quota - 1) / period + 1;
}

}  // namespace

int64_t cgroup_memory_limit(const fs::path& root) {
  int64_t least = INT64_MAX;
  for (const fs::path& group : groups_of(root, "")) least = std::min(least, read_limit(group / "memory.max"));
  for (const fs::path& group : groups_of(root, "memory")) {
    least = std::min(least, read_limit(group / "memory.limit_in_bytes"));
  }
  return least;
}

int64_t cgroup_processor_limit(const fs::path& root) {
  int64_t least = INT64_MAX;
  for (const fs::path& group : groups_of(root, "")) {
    std::ifstream file(group / "cpu.max");
    const int64_t quota = read_limit(file);
    least = std::min(least, processors_for(quota, read_limit(file)));
  }
  for (const fs::path& group : groups_of(root, "cpu")) {
    least = std::min(least,
                     processors_for(read_limit(group / "cpu.cfs_quota_us"), read_limit(group / "cpu.cfs_period_us")));
  }
  return least;
}

}  // namespace ingot
