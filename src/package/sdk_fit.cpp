#include "package/sdk_fit.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/file.h"
#include "package/package_layout.h"
#include "package/sdk.h"

namespace ingot {
namespace {

struct Ubuntu {
  int release;  // As in a tag: 2204.
  int glibc;    // The N of GLIBC_2.N.
  int glibcxx;  // The N of GLIBCXX_3.4.N.
};

constexpr std::array<Ubuntu, 4> kUbuntus{{{1804, 27, 25}, {2004, 31, 28}, {2204, 35, 30}, {2404, 39, 33}}};

// The largest number that follows `prefix` anywhere in `text`, or 0.
int largest_after(std::string_view prefix, std::string_view text) {
  int largest = 0;
  for (size_t at = text.find(prefix); at != std::string_view::npos; at = text.find(prefix, at + 1)) {
    int number = 0;
    std::from_chars(text.data() + at + prefix.size(), text.data() + text.size(), number);
    largest = std::max(largest, number);
  }
  return largest;
}

std::filesystem::path require_binaries(const Target& target) {
  if (auto folder = find_sdk_binaries(target.processor)) return *folder;
  fail("'{}' needs a package for {}, but this Ingot has no runtime for that processor; {}", target.name,
       target.processor, how_to_get_runtime(target.processor));
}

void check_libraries(const Target& target, const std::filesystem::path& binaries) {
  const int release = target.ubuntu;
  // A release that falls between two in the list has libraries no newer than the later one's.
  const auto* system = std::ranges::lower_bound(kUbuntus, release, {}, &Ubuntu::release);
  if (release == 0 || system == kUbuntus.end()) return;

  // The symbol versions that a binary needs appear in it as plain strings.
  Ubuntu needed{};
  for (const char* binary : {layout::kDemo, layout::kRuntime}) {
    const Bytes bytes = map_file(binaries / binary);
    needed.glibc = std::max(needed.glibc, largest_after("GLIBC_2.", bytes.text()));
    needed.glibcxx = std::max(needed.glibcxx, largest_after("GLIBCXX_3.4.", bytes.text()));
  }
  if (needed.glibc <= system->glibc && needed.glibcxx <= system->glibcxx) return;
  fail(
      "'{}' is for Ubuntu {}.{:02}, whose C and C++ libraries are too old for this Ingot's runtime (it needs "
      "GLIBC_2.{} and GLIBCXX_3.4.{}); build Ingot on that release, or name a later one",
      target.name, release / 100, release % 100, needed.glibc, needed.glibcxx);
}

}  // namespace

void check_sdk_fits(const Target& target) { check_libraries(target, require_binaries(target)); }

}  // namespace ingot
