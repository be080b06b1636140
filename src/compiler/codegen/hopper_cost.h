// The cost model of the wgmma GEMM and of the convolution from patches. It ranks their tilings before any is timed.
//
// bench/fit_cost_model.py compiles this header and its source file by themselves, to fit the constants to measured
// times. So they include nothing else of Ingot's, and the structs hold only doubles.
#pragma once

namespace ingot::codegen {

// What the model knows of one candidate, at the sizes that it is tuned for. A flag is 0 or 1.
struct HopperWork {
  double from_patches = 0;  // The kernel is conv_patch.cuh, and not gemm_wgmma.cuh.
  double block_m = 0;
  double block_n = 0;
  double row_bytes = 0;    // The size along K of one stage in shared memory.
  double mma_steps_k = 0;  // The wgmma instructions that cover one stage along K.
  double k_steps = 0;      // The iterations of one tile's main loop.
  double waves = 0;        // The tiles that the busiest SM computes.
  double busy_share = 0;   // The share of the SMs that get a tile.
  double num_stages = 0;
  double warpgroups = 0;
  double blocks_per_sm = 1;  // It is 2 only if the blocks both fit on an SM and have tiles to compute.
  double im2col = 0;
  double ping_pong = 0;
  double multicast = 1;
  double split_k = 1;
  double fp8_promotion = 0;
  double memory_elements = 0;  // The data and the result, counted in 16-bit elements.
};

// Times are in nanoseconds. The values are a least-squares fit to some 3,000 candidates on an H100.
struct HopperConstants {
  double mma_cycle = 0.54;
  double epilogue_start = 66;
  double epilogue_element = 7.28;  // For each element that one of 128 threads stores.
  double memory_element = 0.00067;
  double tiled_row = 0.79;   // For TMA to issue one row of the data.
  double im2col_row = 1.01;  // The same in im2col mode.
  double weight_row = 0.24;  // The same for one row of the weights.
  double l2_row = 1.52;      // For L2 to deliver 128 bytes to an SM while every SM is loading.
  double load_latency = 373;
  double promotion_step = 100;
  double multicast_slowdown = 1.13;   // A factor on the main loop, since the two blocks wait for each other.
  double overlapped_epilogue = 1.34;  // A factor on an epilogue that shares its SM with a main loop.
  double multicast_start = 530;
  double split_k_start = 240;
  double split_k_column = 9.2;
  double crowded_clusters = 630;
  double resident_weight_bytes_per_ns = 150;
};

double nanoseconds(const HopperWork& work, const HopperConstants& constants = {});

}  // namespace ingot::codegen
