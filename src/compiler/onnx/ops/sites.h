// The active sites of a sparse tensor, and the maps between two sets of them.
//
// A set is a vector of distinct keys. A key packs a site's batch index and coordinates into fields, so a neighbour's
// key is at a fixed distance. Each field has a spare bit, so a neighbour outside the grid is never another site.
#pragma once

#include "compiler/onnx/term.h"

namespace ingot::onnx {

constexpr int kMostSiteAxes = 3;
constexpr int64_t kMostSiteBatch = 1 << 11;
constexpr int64_t kMostSiteExtent = 1 << 16;
// This limits a window's span, stride and padding.
constexpr int64_t kMostSiteReach = 1 << 14;

// `extent` is int64 [1 + D], the batch size first. The result is the same, checked against the limits.
Term checked_extent(const Term& extent);

// Returns the sites at integer coordinates [N, 1 + D]. The run fails if any lies outside the extent or is repeated.
Term sites_at(const Term& coordinates, const Term& extent);
// int32 [N, 1 + D]
Term coordinates_of(const Term& sites, int axes);

struct Capacity {
  int64_t usual = 0;
  int64_t most = 0;
};

// The positions of the window, within `extent`, that cover a site. They are in the order of the first site that each
// covers, and then of the window's cells. More than the capacity fail the run.
Term sites_reached(const Term& sites, const Term& extent, const ir::Window& window, const Capacity& capacity);

// int32 [cells, windows]: the row of `sites` under each cell of the window at each of `windows`, or -1.
Term sites_under(const Term& sites, const Term& windows, const ir::Window& window);
// int32 [cells, sites]: the row of `windows` that has each site under each cell, or -1.
Term windows_over(const Term& windows, const Term& sites, const ir::Window& window);
// int32 `grid`, the batch first: the row of `sites` at each place, or -1.
Term sites_in_grid(const Term& sites, const Shape& grid);

}  // namespace ingot::onnx
