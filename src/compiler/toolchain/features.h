// What a GPU can do. Code generation asks for a feature and never compares compute capabilities, because a later GPU
// doesn't always have what an earlier one has.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace ingot {

enum class Feature : uint8_t {
  fp16_mma,  // The first five say which operands the tensor cores take through mma.sync.
  int8_mma,
  bf16_mma,
  tf32_mma,
  fp8_mma,
  cp_async,     // Asynchronous copies from global to shared memory.
  packed_math,  // max, abs and fma on a pair of fp16 or bf16 values in one register.
  pdl,          // Programmatic dependent launch.
  clusters,     // Thread block clusters, with distributed shared memory.
  tma,          // The Tensor Memory Accelerator.
  wgmma,        // Warpgroup MMA, which only Hopper has.
  tcgen05,  // The MMA on tensor memory, which Blackwell has in data centres and Jetson Thor, but not in sm120 or sm121.
};

class Features {
 public:
  constexpr Features() = default;
  constexpr Features(std::initializer_list<Feature> features) {
    for (const Feature feature : features) bits_ |= bit(feature);
  }

  constexpr bool has(Feature feature) const { return (bits_ & bit(feature)) != 0; }
  constexpr bool has_all(Features wanted) const { return (bits_ & wanted.bits_) == wanted.bits_; }
  constexpr Features with(Features more) const {
    more.bits_ |= bits_;
    return more;
  }
  constexpr Features without(Features fewer) const {
    fewer.bits_ = bits_ & ~fewer.bits_;
    return fewer;
  }

 private:
  static constexpr uint32_t bit(Feature feature) { return uint32_t{1} << static_cast<uint32_t>(feature); }

  uint32_t bits_ = 0;
};

}  // namespace ingot
