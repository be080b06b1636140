// The limits that several readers share. docs/limits.md states them, with each reader's own.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ingot {

constexpr size_t kMaxAxes = 64;                         // NumPy's own limit.
constexpr size_t kMaxMembers = 1'000'000;               // Of an archive.
constexpr uint64_t kMaxHeldBytes = uint64_t{64} << 30;  // What is unpacked from one archive into memory at once.
constexpr uint64_t kMaxDeflateRatio = 1032;             // The most that the format can express.

}  // namespace ingot
