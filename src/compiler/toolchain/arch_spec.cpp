#include "compiler/toolchain/arch_spec.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"

namespace ingot {
namespace {

constexpr size_t kLongestSpec = 128;  // It becomes part of a package's name.

struct Vectors {
  std::string_view part;
  std::string_view level;
};
constexpr std::array<Vectors, 3> kVectors{{{"sse4", "x86-64-v2"}, {"avx2", "x86-64-v3"}, {"avx512", "x86-64-v4"}}};

// The number in a part such as "sm90".
std::optional<int> number_after(std::string_view prefix, std::string_view part) {
  if (!part.starts_with(prefix)) return std::nullopt;
  int number = 0;
  const char* end = part.data() + part.size();
  const auto [stop, error] = std::from_chars(part.data() + prefix.size(), end, number);
  return error == std::errc() && stop == end && number < 100000 ? std::optional(number) : std::nullopt;
}

class SpecReader {
 public:
  void read(std::string_view part) {
    if (part == "cpu") {
      spec_.cpu = true;
    } else if (part == "amd64" || part == "x86_64") {
      settle(spec_.processor, "x86_64", "processor");
    } else if (part == "arm64" || part == "aarch64") {
      settle(spec_.processor, "aarch64", "processor");
    } else if (const auto* vectors = std::ranges::find(kVectors, part, &Vectors::part); vectors != kVectors.end()) {
      settle(spec_.processor, "x86_64", "processor");
      settle(spec_.cpu_level, vectors->level, "vector width");
    } else if (const auto sm = number_after("sm", part == "sm90a" ? "sm90" : part)) {
      settle(spec_.sm, *sm, "GPU");
    } else if (const auto cuda = number_after("cu", part)) {
      read_cuda(*cuda);
    } else if (const auto jetpack = number_after("jp", part)) {
      read_jetpack(*jetpack);
    } else if (const auto ubuntu = number_after("u", part)) {
      spec_.ubuntu = std::max(spec_.ubuntu, *ubuntu);
    } else if (!number_after("trt", part) && !number_after("py", part)) {
      fail(
          "'{}' means nothing; a spec is native, cpu, a GPU such as sm90, or a tag such as "
          "amd64-sm120-u2404-cu128-trt00 or jp61-cu126-trt103-py311",
          part);
    }
  }

  ArchSpec finish() {
    if (!spec_.cpu && !spec_.sm) fail("it doesn't say what to run on; add cpu, or a GPU such as sm90");
    if (spec_.cpu && (spec_.sm || spec_.cuda))
      fail("cpu doesn't go with a GPU or a CUDA version; leave out one of them");
    if (spec_.cpu_level && !spec_.cpu) fail("sse4, avx2 and avx512 go only with cpu");
    if (jetpack_cuda_) {
      const int major = *jetpack_cuda_ / 1000;
      if (!spec_.cuda) spec_.cuda = jetpack_cuda_;
      if (spec_.ubuntu == 0) spec_.ubuntu = jetpack_ubuntu_;
      if (*spec_.cuda / 1000 != major) fail("that JetPack has CUDA {0}; use a cu{0}x part, or none", major);
    }
    return spec_;
  }

 private:
  template <class T, class Value>
  static void settle(std::optional<T>& field, const Value& value, std::string_view noun) {
    if (field && *field != value) fail("it asks for more than one {} ({} and {})", noun, *field, value);
    field = value;
  }

  // "cu128" is CUDA 12.8, and "cu12" is its last release.
  void read_cuda(int number) {
    if (number == 12 || number == 13) number = 10 * number + 9;
    if (number / 10 != 12 && number / 10 != 13) {
      fail("Ingot compiles with CUDA 12 or 13, so cu{} won't do; use cu128 or cu130, for example", number);
    }
    settle(spec_.cuda, number / 10 * 1000 + number % 10 * 10, "CUDA version");
  }

  // JetPack 6 is for Jetson Orin, and 7 for Jetson Thor.
  void read_jetpack(int number) {
    const int major = std::to_string(number).front() - '0';
    if (major != 6 && major != 7) {
      fail("Ingot needs JetPack 6 (Orin) or 7 (Thor), so jp{} won't do; use jp61 or jp70, for example", number);
    }
    settle(spec_.processor, "aarch64", "processor");
    settle(spec_.sm, major == 6 ? 87 : 110, "GPU");
    jetpack_cuda_ = major == 6 ? 12020 : 13000;
    jetpack_ubuntu_ = major == 6 ? 2204 : 2404;
  }

  ArchSpec spec_;
  std::optional<int> jetpack_cuda_;
  int jetpack_ubuntu_ = 0;
};

}  // namespace

ArchSpec parse_arch_spec(std::string_view text) {
  if (text.size() > kLongestSpec) fail("it has more than {} bytes", kLongestSpec);
  SpecReader reader;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find('-', start), text.size());
    reader.read(text.substr(start, end - start));
    start = end + 1;
  }
  return reader.finish();
}

std::string spec_of_cpu_level(std::string_view level) {
  const auto* found = std::ranges::find(kVectors, level, &Vectors::level);
  return strformat("cpu-{}", found != kVectors.end() ? found->part : kVectors.front().part);
}

}  // namespace ingot
