#include "compiler/onnx/ops/sites.h"

#include <numeric>

#include "base/error.h"

namespace ingot::onnx {
namespace {

constexpr int kFieldBits = 17;
constexpr int64_t kField = int64_t{1} << kFieldBits;
static_assert(kMostSiteExtent + 2 * kMostSiteReach <= kField);

// The hash table has this many slots for every four keys. It is kept sparse because most look-ups are for a neighbour
// that isn't there, and end only at an empty slot.
constexpr int64_t kSiteSpread = 16;
// A table of candidates can be fuller, since most candidates are invalid or repeat another.
constexpr int64_t kCandidateSpread = 5;

Term index(const Term& any, const Shape& shape, const Expr& value) {
  return any.with(any.builder().index(shape, value));
}

Term column(const Term& x, int64_t i) { return x.slice(x.rank() - 1, i, 1).squeeze({x.rank() - 1}); }

// Field 0 is the batch index.
Term field_of(const Term& keys, int field, int axes) {
  const Term shifted = combine(MapOp::shift_right, keys, (axes - field) * kFieldBits);
  return (field == 0 ? shifted : shifted & (kField - 1)).cast(DType::i32);
}

Term appended(const Term& key, const Term& coordinate) { return key * kField + coordinate.cast(DType::i64); }

Term table_of(const Term& keys, int64_t spread) { return keys.with(keys.builder().table(keys.value(), spread)); }
Term find(const Term& table, const Term& wanted) {
  return table.with(table.builder().find(table.value(), wanted.value()));
}

Term checked_in_row(const Term& x, const Term& holds, std::string_view problem) {
  return x.with(
      x.builder().check(x.value(), holds.value(), strformat("{}, in row {{}}", problem), x.positions(0).value()));
}

// The coordinates of each cell of the window, as tensors [cells, 1].
Terms cells_of(const Term& any, const ir::Window& window) {
  Shape sizes;
  for (const ir::WindowAxis& axis : window) sizes.emplace_back(axis.size);
  Terms cells;
  for (const Expr& digit : ir::unflatten(ir::coordinate(0, product(sizes)), sizes)) {
    cells.push_back(index(any, {product(sizes), 1}, digit).cast(DType::i32));
  }
  return cells;
}

// Builds the key of the window's position that has a site under one of its cells, an axis at a time.
class Position {
 public:
  Position(const Term& sites, int axes)
      : sites_(sites), axes_(axes), key_(field_of(sites, 0, axes).cast(DType::i64)), exists_(sites >= 0) {}

  // The site's coordinate along the next axis, from the start of the padding.
  Term padded(const ir::WindowAxis& axis) const {
    return field_of(sites_, next_, axes_) + static_cast<double>(axis.pad_before);
  }

  // Gives the position's coordinate.
  Term add_axis(const ir::WindowAxis& axis, const Term& cell) {
    const Term start = padded(axis) - cell * static_cast<double>(axis.dilation);
    const Term position = start / static_cast<double>(axis.stride);
    require((start >= 0) & equal(position * static_cast<double>(axis.stride), start));
    key_ = appended(key_, position);
    ++next_;
    return position;
  }

  void require(const Term& holds) { exists_ = exists_ & holds; }
  Term key() const { return where(exists_, key_, -1); }

 private:
  Term sites_;
  int axes_;
  int next_ = 1;
  Term key_;
  Term exists_;
};

// Along one axis, the cells that can lie over a given site are this far apart.
int64_t period_of(const ir::WindowAxis& axis) { return axis.stride / std::gcd(axis.stride, axis.dilation); }

// The first of those cells, if there is any: the c for which c * dilation = padded, modulo the stride.
Term first_cell(const ir::WindowAxis& axis, const Term& padded) {
  const int64_t period = period_of(axis);
  const int64_t common = axis.stride / period;
  int64_t inverse = 0;
  while ((inverse * (axis.dilation / common) - 1) % period != 0) ++inverse;
  const auto modulo = [&](const Term& x) { return combine(MapOp::rem, x, static_cast<double>(period)); };
  const Term rest = modulo(padded / static_cast<double>(common));
  return inverse == 1 ? rest : modulo(rest * static_cast<double>(inverse));
}

// The keys of the positions that cover each site, with repeats and gaps, in whole rows for ir::Compact.
Term candidates_of(const Term& sites, const Term& extent, const ir::Window& window) {
  Shape choices;
  for (const ir::WindowAxis& axis : window) choices.push_back(ceildiv(axis.size, period_of(axis)));
  const Expr each = product(choices);
  const Expr length = ceildiv(sites.dim(0) * each, ir::Compact::kWidth) * ir::Compact::kWidth;
  const Expr at = ir::coordinate(0, length);
  const std::vector<Expr> choice = ir::unflatten(mod(at, each), choices);

  Position position(sites.view({length}, {floordiv(at, each)}, int64_t{-1}), static_cast<int>(window.size()));
  for (size_t i = 0; i < window.size(); ++i) {
    const ir::WindowAxis& axis = window[i];
    const Term later = index(sites, {length}, choice[i] * period_of(axis)).cast(DType::i32);
    const Term cell = first_cell(axis, position.padded(axis)) + later;
    const Term coordinate = position.add_axis(axis, cell);
    const Term limit = column(extent, static_cast<int64_t>(i) + 1).cast(DType::i32);
    position.require((cell < static_cast<double>(axis.size)) & (coordinate < limit));
  }
  return position.key();
}

}  // namespace

Term checked_extent(const Term& extent) {
  const Term limit = where(equal(extent.positions(0), 0), extent.like(kMostSiteBatch), extent.like(kMostSiteExtent));
  return maximum(extent, 0).checked(
      extent <= limit, strformat("a sparse tensor takes a batch of up to {}, and up to {} cells along an axis",
                                 kMostSiteBatch, kMostSiteExtent));
}

Term sites_at(const Term& coordinates, const Term& extent) {
  const Term wide = coordinates.cast(DType::i64);
  Term keys = column(wide, 0);
  Term natural = keys >= 0;
  Term inside = keys < column(extent, 0);
  for (int64_t axis = 1; axis < wide.dim(1).value(); ++axis) {
    const Term coordinate = column(wide, axis);
    keys = appended(keys, coordinate);
    natural = natural & (coordinate >= 0);
    inside = inside & (coordinate < column(extent, axis));
  }
  keys = checked_in_row(where(natural & inside, keys, -1), natural, "a site's coordinate is negative");
  keys = checked_in_row(keys, inside, "a site lies outside the grid or the batch");

  const Term rows = keys.positions(0);
  const Term is_first = equal(find(table_of(keys, kSiteSpread), keys).cast(DType::i64), rows);
  keys.builder().expect((is_first | (keys < 0)).value(), "a site repeats an earlier one's coordinates, in row {}",
                        rows.value());
  return keys;
}

Term coordinates_of(const Term& sites, int axes) {
  Terms columns;
  for (int field = 0; field <= axes; ++field) columns.push_back(field_of(sites, field, axes).unsqueeze(1));
  return concat(columns, 1);
}

Term sites_reached(const Term& sites, const Term& extent, const ir::Window& window, const Capacity& capacity) {
  ir::Builder& builder = sites.builder();
  const Term candidates = candidates_of(sites, extent, window);
  // With few candidates for each site, most are distinct, so their table must be as sparse as one of sites.
  const bool are_few = candidates.dim(0).highest() < 4 * sites.dim(0).highest();
  const Term first = find(table_of(candidates, are_few ? kSiteSpread : kCandidateSpread), candidates);
  const Expr rows = floordiv(candidates.dim(0), ir::Compact::kWidth);
  const Term distinct = where(equal(first.cast(DType::i64), candidates.positions(0)), candidates, -1)
                            .reshape({rows, ir::Compact::kWidth});

  const Term counts = (distinct >= 0).cast(DType::i32).sum({1}).reshape({rows});
  const Term total = counts.sum({0}).cast(DType::i64);
  const Term most = total.like(capacity.most);
  const ir::Value kept = builder.check(
      minimum(total, most).value(), (total <= most).value(),
      strformat("it has a capacity of {} active sites, but this frame gives it {{}}", capacity.most), total.value());
  const Expr count = builder.count(kept, capacity.usual, capacity.most, "the number of active sites");
  return sites.with(builder.compact(distinct.value(), counts.value(), count));
}

Term sites_under(const Term& sites, const Term& windows, const ir::Window& window) {
  const int axes = static_cast<int>(window.size());
  const Terms cells = cells_of(sites, window);
  Term corner = field_of(windows, 0, axes).cast(DType::i64);
  Term distance = corner.like(int64_t{0});
  bool strides = false;
  for (int i = 0; i < axes; ++i) {
    const ir::WindowAxis& axis = window[i];
    strides |= axis.stride > 1;
    corner = appended(corner, field_of(windows, i + 1, axes) * static_cast<double>(axis.stride));
    distance = appended(distance, cells[i] * static_cast<double>(axis.dilation) - static_cast<double>(axis.pad_before));
  }
  return find(table_of(sites, kSiteSpread), distance + (strides ? corner : windows));
}

Term windows_over(const Term& windows, const Term& sites, const ir::Window& window) {
  const Terms cells = cells_of(sites, window);
  Position position(sites, static_cast<int>(window.size()));
  for (size_t i = 0; i < window.size(); ++i) position.add_axis(window[i], cells[i]);
  return find(table_of(windows, kSiteSpread), position.key());
}

Term sites_in_grid(const Term& sites, const Shape& grid) {
  const std::vector<Expr> at = ir::coordinates(grid);
  Term key = index(sites, grid, at[0]);
  for (const Expr& coordinate : std::span(at).subspan(1)) key = appended(key, index(sites, grid, coordinate));
  return find(table_of(sites, kSiteSpread), key);
}

}  // namespace ingot::onnx
