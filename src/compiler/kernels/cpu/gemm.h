// A register-blocked implicit GEMM for the CPU. The microkernel holds a tile of accumulators in vector registers. It
// reads rows in place through the generated `pixel`, so a convolution needs no im2col buffer.
//
// Config, besides the epilogue's:
//   Operand, kTaps, channels(args), pixel(args, group, row, tap)
//   kWidth                            the floats in a vector register
//   kRows, kVectors                   the microkernel's tile is kRows rows by kVectors registers
//   kTilesPerTask                     the tiles, one below the other, in one task of the thread pool
//   weight_panel(args, group, panel)  a packed matrix of K rows by kVectors * kWidth columns
#pragma once

#include "common/epilogue.h"
#include "cpu/simd.h"

namespace ingot {

template <class Config>
class Gemm {
 public:
  using Args = typename Config::Args;

  // Neighbouring tasks share a panel of weights, which then stays in the cache.
  static void run(const Args& args, i64 first_task, i64 end_task) {
    constexpr int kTaskRows = kRows * Config::kTilesPerTask;
    const int rows = Config::rows(args);
    const int row_tasks = (rows + kTaskRows - 1) / kTaskRows;
    const int panels = (Config::columns(args) + kColumns - 1) / kColumns;
    for (i64 task = first_task; task < end_task; ++task) {
      const int first_row = task % row_tasks * kTaskRows;
      for (int row = first_row; row < least(first_row + kTaskRows, rows); row += kRows) {
        microkernel(args, task / row_tasks / panels, row, task / row_tasks % panels);
      }
    }
  }

 private:
  using T = typename Config::Operand;
  static constexpr int kRows = Config::kRows;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kVectors = Config::kVectors;
  static constexpr int kColumns = kVectors * kWidth;
  // The channels that are taken at a time. It is the length of the row of zeros and of the rows that are widened to
  // f32.
  static constexpr int kRun = 256;
  using Register = typename Simd<kWidth>::Type;

  static constexpr f32 kZeros[kRun] = {};

  static void microkernel(const Args& args, int group, int first_row, int panel) {
    const int channels = Config::channels(args);
    const T* weights = Config::weight_panel(args, group, panel);
    Register acc[kRows][kVectors] = {};
    f32 scratch[kRows][kRun];
    for (int tap = 0; tap < Config::kTaps; ++tap) {
      for (int start = 0; start < channels; start += kRun) {
        const int count = least(kRun, channels - start);
        const f32* data[kRows];
        INGOT_UNROLL
        for (int i = 0; i < kRows; ++i) {
          const int row = least<int>(first_row + i, Config::rows(args) - 1);
          const T* pixel = Config::pixel(args, group, row, tap);
          data[i] = pixel ? as_floats<kWidth>(pixel + start, count, scratch[i]) : kZeros;
        }
        for (int k = 0; k < count; ++k, weights += kColumns) {
          Register b[kVectors];
          INGOT_UNROLL
          for (int j = 0; j < kVectors; ++j) b[j] = load_register<kWidth>(weights + j * kWidth);
          INGOT_UNROLL
          for (int i = 0; i < kRows * kVectors; ++i) {
            acc[i / kVectors][i % kVectors] += data[i / kVectors][k] * b[i % kVectors];
          }
        }
      }
    }

    // Passing the results through memory lets the accumulators stay in registers above, and keeps the epilogue's code
    // to one copy.
    Vec<f32, kWidth> results[kRows * kVectors];
    INGOT_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) store_register(results[i].lanes, acc[i / kVectors][i % kVectors]);
    INGOT_ROLLED
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int row = first_row + i / kVectors;
      const int column = panel * kColumns + i % kVectors * kWidth;
      INGOT_ROLLED
      for (int first = 0; first < kWidth; first += Config::kLanes) {
        Strip<Config, Config::kLanes> strip;
        strip.fetch(args, group, row, column + first);
        strip.finish(args, group, row, column + first, load<Config::kLanes>(&results[i][first]));
      }
    }
  }
};

}  // namespace ingot
