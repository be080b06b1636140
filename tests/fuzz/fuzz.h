// What the fuzzers share. Besides a crash, a finding is any exception but an Error, an internal error, or an error that
// doesn't name the file.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <vector>

#include "base/error.h"
#include "base/file.h"

namespace ingot::fuzz {

// Each fuzzer defines it.
void take(std::string_view input);

constexpr const char* kName = "given.file";

inline void require(bool holds, std::string_view finding) {
  if (holds) return;
  std::fputs(strformat("finding: {}\n", finding).c_str(), stderr);
  std::abort();
}

// Returns whether `read` took the input. If not, its error must hold `name`.
template <class Read>
bool is_taken(Read read, std::string_view name = kName) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    // The fuzzer would see these words in a call of `find`, and put them in its input for an error to quote.
    constexpr std::string_view kOwnFault = "internal error";
    require(std::search(message.begin(), message.end(), kOwnFault.begin(), kOwnFault.end()) == message.end(), message);
    require(message.find(name) != std::string_view::npos, strformat("the file isn't named in: {}", message));
    return false;
  }
}

// With no room after the end, where Bytes::allocate would hide a read from the sanitizer.
inline Bytes exact_copy(std::string_view input) {
  const auto owner = std::make_shared<const std::vector<char>>(input.begin(), input.end());
  return {owner, as_bytes(std::span(*owner))};
}

inline const std::filesystem::path& scratch() {
  static const TemporaryFolder folder;
  return folder.path();
}

// For a reader that takes a path.
inline std::filesystem::path saved(std::string_view input, std::string_view name = kName) {
  std::filesystem::path path = scratch() / name;
  std::ofstream(path, std::ios::binary) << input;
  return path;
}

}  // namespace ingot::fuzz

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers): a fuzzer is one source file.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  ingot::fuzz::take({data, size});
  return 0;
}
