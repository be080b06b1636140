#include "compiler/toolchain/stall_repair.h"

#include <elf.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

namespace ingot::test {
namespace {

using Words = std::array<uint64_t, 2>;
using Instructions = std::vector<Words>;

// As NVRTC 13.0 wrote them for sm90, in a kernel that then followed a null pointer on an H100.
constexpr Words kZero{0x0000000000107805, 0x000fe4000001ff00};      // CS2R R16, SRZ; stall 2
constexpr Words kMultiply{0x0000000419102825, 0x002fc600078e0216};  // @P2 IMAD.WIDE R16, R25, 4, R22; stall 3
constexpr Words kCompare{0x000000ff1000720c, 0x000fc80003fa5070};   // ISETP.NE.U32.AND P5, PT, R16, RZ, PT; stall 4

constexpr Words kZeroThatWaits{kZero[0], 0x000fee000001ff00};  // stall 7
constexpr Words kZeroWithStall4{kZero[0], 0x000fe8000001ff00};
constexpr Words kMultiplyIntoR18{0x0000000419122825, kMultiply[1]};
constexpr Words kMultiplyAlways{0x0000000419107825, kMultiply[1]};
constexpr Words kLoad{0x000000061410c981, 0x0004e2000c1e1900};  // @!P4 LDG.E R16, desc[UR6][R20.64]

Instructions repaired(const Instructions& code, Elf64_Xword flags = SHF_ALLOC | SHF_EXECINSTR) {
  const size_t bytes = code.size() * sizeof(Words);
  Elf64_Ehdr header{};
  header.e_machine = EM_CUDA;
  header.e_shoff = sizeof header + bytes;
  header.e_shentsize = sizeof(Elf64_Shdr);
  header.e_shnum = 1;
  Elf64_Shdr section{};
  section.sh_type = SHT_PROGBITS;
  section.sh_flags = flags;
  section.sh_offset = sizeof header;
  section.sh_size = bytes;
  Bytes cubin = Bytes::allocate(header.e_shoff + sizeof section);
  std::memcpy(cubin.mutable_data(), &header, sizeof header);
  std::memcpy(cubin.mutable_data() + section.sh_offset, code.data(), bytes);
  std::memcpy(cubin.mutable_data() + header.e_shoff, &section, sizeof section);

  Instructions result(code.size());
  std::memcpy(result.data(), repair_stalls(cubin).data() + section.sh_offset, bytes);
  return result;
}

TEST(StallRepair, TheZeroArrivesBeforeAPredicatedWrite) {
  EXPECT_EQ(repaired({kZero, kMultiply, kCompare}), (Instructions{kZeroThatWaits, kMultiply, kCompare}));
  EXPECT_EQ(repaired({kZero, kMultiplyIntoR18, kMultiply}),
            (Instructions{kZeroWithStall4, kMultiplyIntoR18, kMultiply}));
}

TEST(StallRepair, LeavesAllElseAlone) {
  for (const Instructions& code :
       {Instructions{kZeroThatWaits, kMultiply, kCompare}, Instructions{kZero, kMultiplyIntoR18},
        Instructions{kZero, kMultiplyAlways, kCompare}, Instructions{kZero, kLoad}, Instructions{kMultiply, kZero},
        Instructions{kZero, kMultiplyIntoR18, kMultiplyIntoR18, kMultiply}}) {
    EXPECT_EQ(repaired(code), code);
  }
  const Instructions data{kZero, kMultiply, kCompare};
  EXPECT_EQ(repaired(data, SHF_ALLOC), data);
}

}  // namespace
}  // namespace ingot::test
