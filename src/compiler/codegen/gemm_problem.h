// What all the Gemm generators know about their problem, and the parts of a config that they share.
#pragma once

#include <algorithm>

#include "compiler/codegen/epilogue.h"
#include "compiler/passes/analysis.h"

namespace ingot::codegen {

class GemmProblem {
 public:
  explicit GemmProblem(const Job& job);

  const Job& job;
  const ir::Window& window;
  passes::GemmFormat format;
  std::optional<ir::QuantType> quant;  // Of the data, if the kernel multiplies bytes.
  Matrices result;
  Shape data_shape;
  Shape weights_shape;
  ir::Value weights;
  // Of a sparse convolution. Tensor cores take its taps as more channels of one, so that few channels still fill a
  // step.
  std::optional<ir::Value> sources;
  int64_t taps = 1;
  Expr channels;
  Expr channel_blocks;

  // At the tuned sizes. A step is one block of channels of one tap.
  int64_t groups = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t steps = 0;

  Source source;  // With the epilogue and the sizes.
  FetchCost fetch_cost;

  Expr tiles(int tile_rows, int tile_columns) const;
  // Then no tensor map can describe the data.
  bool has_sizes_on_device() const;
  // How many 32-byte slices of a tensor-core step hold channels.
  int slices() const;
  // Of a step in Hopper's shared memory: 128, or less if there are few channels, since TMA is slow out of bounds.
  int row_bytes() const;
  // Hopper adds fp8 products in about 14 bits, which is too few for a long sum. `split` blocks share the depth.
  bool outgrows_accumulators(int split = 1) const;
  // The coordinates in the data of a window's cell, from the variables `group`, `row` and `tap`, without the channel.
  std::vector<Expr> pixel(bool first_cell = false) const;

  // `source`, with the functions by which a kernel gathers its operands.
  Source with_pointers() const;

  std::string label(std::string_view kernel) const;

 private:
  void write_pixel(Source& to) const;
  void write_sources(Source& to, ir::Value table) const;
};

// The `most` cheapest items, cheapest first.
template <class Item, class Cost>
std::vector<Item> cheapest(std::vector<Item> items, size_t most, Cost cost) {
  std::ranges::stable_sort(items, std::less(), cost);
  if (items.size() > most) items.erase(items.begin() + static_cast<ptrdiff_t>(most), items.end());
  return items;
}

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace ingot::codegen
