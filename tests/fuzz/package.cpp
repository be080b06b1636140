// Packages: read, and unpacked. An input that isn't gzip is a tar file, which gets its checksums and its compression
// here.
#include <zlib.h>

#include <algorithm>
#include <numeric>

#include "fuzz/fuzz.h"
#include "io/tarball.h"
#include "package/extract.h"
#include "package/package_record.h"

namespace ingot::fuzz {
namespace {

namespace fs = std::filesystem;

// How deep the output lies in the scratch folder.
constexpr int kDepth = 3;

std::string with_tar_checksums(std::string tar) {
  constexpr size_t kBlock = 512;
  constexpr size_t kChecksum = 148;
  constexpr size_t kMagic = 257;
  for (size_t start = 0; start + kBlock <= tar.size(); start += kBlock) {
    if (tar.compare(start + kMagic, 5, "ustar") != 0) continue;
    tar.replace(start + kChecksum, 8, 8, ' ');
    const auto* block = reinterpret_cast<const unsigned char*>(&tar[start]);
    tar.replace(start + kChecksum, 7, strformat("{:06o}", std::accumulate(block, block + kBlock, 0)) + '\0');
  }
  return tar;
}

fs::path saved_package(std::string_view input) {
  if (input.starts_with('\x1f')) return saved(input);
  const std::string tar = with_tar_checksums(std::string(input));
  fs::path path = scratch() / kName;
  gzFile file = gzopen(path.c_str(), "wb0");
  gzfwrite(tar.data(), 1, tar.size(), file);
  gzclose(file);
  return path;
}

// Whether a fault in `extract` could write no further out than the scratch folder.
bool stays_in_scratch(const fs::path& package) {
  Reporter silent;
  int64_t climbs = 0;
  bool absolute = false;
  is_taken([&] {
    TarReader reader(package, silent);
    while (const std::optional<TarMember> member = reader.next()) {
      for (const fs::path& path : {member->path, member->link_target}) {
        absolute |= path.is_absolute();
        climbs += std::count(path.begin(), path.end(), "..");
      }
    }
  });
  return !absolute && climbs < kDepth;
}

}  // namespace

void take(std::string_view input) {
  const fs::path package = saved_package(input);
  Reporter silent;
  is_taken([&] { read_package_record(package, silent, WithEngine::yes); });
  if (!stays_in_scratch(package)) return;

  const fs::path top = scratch() / "out";
  fs::path folder = top;
  for (int level = 1; level < kDepth; ++level) folder /= "out";
  // An error may name what couldn't be written instead.
  is_taken([&] { extract({package, input.size() % 2 == 0 ? "" : "runtime.so", folder}, silent); }, "");
  for (fs::path above = folder.parent_path(); above != scratch() && exists(above); above = above.parent_path()) {
    require(std::distance(fs::directory_iterator(above), {}) == 1, "a member has landed outside the folder");
  }
  remove_all(top);
}

}  // namespace ingot::fuzz
