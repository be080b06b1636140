#include "compiler/codegen/hopper_cost.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

namespace ingot::codegen {
namespace {

// Resources that work side by side overlap imperfectly, so the time is a little more than the longest of theirs.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, 4);
  return std::pow(sum, 0.25);
}

// One step of the main loop is bound either by the tensor cores or by reading its operands from shared memory.
double mma_step(const HopperWork& w, const HopperConstants& c) {
  return c.mma_cycle * w.block_m / 64 * std::max(2 * w.block_n, 64 + w.block_n) * w.mma_steps_k / 4;
}

// With split-K, each block runs the epilogue on its share of the tile.
double tile_epilogue(const HopperWork& w, const HopperConstants& c) {
  return c.epilogue_start + c.epilogue_element * w.block_m / w.split_k * w.block_n / 128;
}

double conv_from_patches(const HopperWork& w, const HopperConstants& c) {
  const double main_loop = w.k_steps * mma_step(w, c);
  const double epilogue = tile_epilogue(w, c);
  const double tile = w.warpgroups > 1 ? overlapped({main_loop, epilogue}) : main_loop + epilogue;
  const double weight_bytes = w.k_steps * w.block_n * w.row_bytes;
  return overlapped({w.waves * tile + epilogue, c.memory_element * w.memory_elements}) +
         weight_bytes / c.resident_weight_bytes_per_ns;
}

double gemm(const HopperWork& w, const HopperConstants& c) {
  const double weight_rows = w.block_n / w.multicast;
  const double mma = mma_step(w, c) + w.fp8_promotion * c.promotion_step;
  const double tma = w.block_m * (w.im2col > 0 ? c.im2col_row : c.tiled_row) + c.weight_row * weight_rows;
  const double l2 = c.l2_row * (w.block_m + weight_rows) * w.busy_share * w.row_bytes / 128;
  const double latency = w.k_steps > w.num_stages ? c.load_latency / (w.num_stages * w.blocks_per_sm - 1) : 0;
  const double main_loop =
      w.k_steps * overlapped({mma, tma, l2, latency}) * (w.multicast > 1 ? c.multicast_slowdown : 1);
  const double epilogue = tile_epilogue(w, c);
  const double compute = w.ping_pong > 0 || w.blocks_per_sm > 1
                             ? w.waves * overlapped({main_loop, c.overlapped_epilogue * epilogue}) + epilogue
                             : w.waves * (main_loop + epilogue);

  double clusters = w.multicast > 1 ? c.multicast_start : 0;
  if (w.split_k > 1) clusters += c.split_k_start + c.split_k_column * w.block_n * w.warpgroups;
  // A cluster must fit within one GPC of 16 or so SMs, so large clusters can't use every SM.
  if (w.split_k > 2 && w.busy_share > 0.91) clusters += c.crowded_clusters;
  return overlapped({compute, c.memory_element * w.memory_elements}) + clusters;
}

}  // namespace

double nanoseconds(const HopperWork& work, const HopperConstants& constants) {
  return work.from_patches > 0 ? conv_from_patches(work, constants) : gemm(work, constants);
}

}  // namespace ingot::codegen
