#include "compiler/toolchain/stall_repair.h"

#include <elf.h>

#include <cstdint>
#include <cstring>
#include <vector>

#include "base/error.h"

namespace ingot {
namespace {

constexpr unsigned kCs2rCycles = 7;  // The most that ptxas leaves before a plain read, on any GPU from sm75 to sm120.

// The fields are the same from sm75 on.
class Instruction {
 public:
  bool is_cs2r() const { return (low_ & 0xfff) == 0x805; }
  bool is_predicated() const { return (low_ >> 12 & 7) != 7; }
  // An instruction without a destination has other bits here, which may look like any register. That costs a few cycles
  // at worst.
  unsigned destination_pair() const { return low_ >> 17 & 0x7f; }
  // An instruction without a fixed latency sets a scoreboard, which makes its readers wait long enough anyway.
  bool has_fixed_latency() const { return (high_ >> 46 & 7) == 7; }
  unsigned stall() const { return high_ >> 41 & 15; }
  void stall_longer(unsigned cycles) { high_ += uint64_t{cycles} << 41; }

 private:
  uint64_t low_ = 0;
  uint64_t high_ = 0;
};

void repair(std::vector<Instruction>& code) {
  for (size_t first = 0; first < code.size(); ++first) {
    if (!code[first].is_cs2r()) continue;
    unsigned cycles = code[first].stall();
    for (size_t later = first + 1; later < code.size() && cycles < kCs2rCycles; cycles += code[later++].stall()) {
      const Instruction& next = code[later];
      if (next.is_predicated() && next.has_fixed_latency() &&
          next.destination_pair() == code[first].destination_pair()) {
        code[first].stall_longer(kCs2rCycles - cycles);
        break;
      }
    }
  }
}

template <class T>
T read_at(const Bytes& bytes, size_t offset) {
  T value{};
  std::memcpy(&value, bytes.slice(offset, sizeof value).data(), sizeof value);
  return value;
}

}  // namespace

Bytes repair_stalls(const Bytes& cubin) {
  const auto header = read_at<Elf64_Ehdr>(cubin, 0);
  INGOT_CHECK(header.e_machine == EM_CUDA);
  Bytes repaired = Bytes::allocate(cubin.size());
  std::memcpy(repaired.mutable_data(), cubin.data(), cubin.size());
  for (size_t index = 0; index < header.e_shnum; ++index) {
    const auto section = read_at<Elf64_Shdr>(cubin, header.e_shoff + index * header.e_shentsize);
    if (section.sh_type != SHT_PROGBITS || (section.sh_flags & SHF_EXECINSTR) == 0 || section.sh_size == 0) continue;
    INGOT_CHECK(section.sh_size % sizeof(Instruction) == 0);
    std::vector<Instruction> code(section.sh_size / sizeof(Instruction));
    std::memcpy(code.data(), cubin.slice(section.sh_offset, section.sh_size).data(), section.sh_size);
    repair(code);
    std::memcpy(repaired.mutable_data() + section.sh_offset, code.data(), section.sh_size);
  }
  return repaired;
}

}  // namespace ingot
