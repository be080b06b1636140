// Reads zip archives in memory. Errors leave it to the caller to name the file.
//
// The directory is parsed here because this code is linked statically into every package, and no library of Debian 12
// suits that. minizip 1.1 ignores zip64 sizes on 64-bit machines, libzip comes only as a shared library, and
// libarchive's zip reader brings bzip2, xz, zstd and Nettle, which is under the LGPL.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace ingot {

struct ZipMember {
  std::string name;
  uint16_t flags = 0;
  uint16_t method = 0;
  uint32_t crc = 0;
  uint64_t size = 0;  // The size after decompression, in bytes.
  Bytes packed;
};

// In the archive's order.
std::vector<ZipMember> list_zip(const Bytes& archive);

// Gives a member's content piece by piece. Taking the last piece checks the whole against its CRC.
class MemberReader {
 public:
  explicit MemberReader(ZipMember member);
  MemberReader(const MemberReader&) = delete;
  MemberReader& operator=(const MemberReader&) = delete;
  ~MemberReader();

  Bytes take(uint64_t size);

 private:
  struct Inflater;

  ZipMember member_;
  std::unique_ptr<Inflater> inflater_;  // Null if the member is stored as it is.
  uint64_t taken_ = 0;
  uint64_t crc_ = 0;
};

inline Bytes unpack(const ZipMember& member) { return MemberReader(member).take(member.size); }

}  // namespace ingot
