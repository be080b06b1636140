// The ways to tile a Gemm for Hopper's wgmma kernel.
#pragma once

#include "compiler/codegen/gemm_problem.h"

namespace ingot::codegen {

// The fields are those of kernels/cuda/gemm_wgmma.cuh.
struct WgmmaTiling {
  int warpgroups = 1;
  int blocks = 1;
  int columns = 64;
  bool alternate = false;
  int pair = 1;
  int split = 1;
  int stages = 2;
  int resident = 1;  // Blocks on one processor.
  int row_bytes = 128;
  bool carries = false;

  int rows() const { return 64 * blocks * (alternate ? 1 : warpgroups); }
  int sums() const { return blocks * columns / 2 * (carries ? 2 : 1); }  // Registers in each thread.
  // Nine warps get 168 registers each. Wider tiles take more from a whole producer warpgroup.
  bool trades_registers() const { return warpgroups == 2 && sums() > 64; }
  // The widest tiles have room for the epilogue's loads only once the last step has been carried.
  bool fetches_late() const { return sums() > 128; }
  int spare_registers() const;
  int threads() const { return 128 * warpgroups + (trades_registers() ? 128 : 32); }
  int stage_bytes() const { return row_bytes * (rows() + columns); }
  int shared_bytes() const { return stages * (stage_bytes() + 16) + 8 + (split > 1 ? 4 * rows() * columns : 0); }
};

std::string to_string(const WgmmaTiling& tiling);

// The input of the cost model. The first has only the fields that don't depend on the tiling.
HopperWork common_work(const GemmProblem& problem);
HopperWork work_of(const GemmProblem& problem, const WgmmaTiling& tiling);

// Returns the `most` tilings that the cost model expects to be fastest, in that order.
std::vector<WgmmaTiling> propose_wgmma_tilings(const GemmProblem& problem, size_t most);

}  // namespace ingot::codegen
