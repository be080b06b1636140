// Sort and Merge, as stable sorts of positions.
#include <algorithm>
#include <cmath>

#include "compiler/interpreter/elements.h"
#include "compiler/interpreter/evaluate.h"

namespace ingot::interpreter {
namespace {

template <class T>
bool is_less(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(b)) return !std::isnan(a);
  }
  return a < b;
}

// Sorts each run of `length` positions by the keys of its row, and keeps as many as the result's last axis holds.
template <class T>
Tensor sort_runs_as(const Tensor& keys, bool descending, std::vector<int64_t> positions, int64_t length,
                    const Dims& dims) {
  const std::vector<T> values = load_all<T>(keys);
  const int64_t runs = std::ssize(positions) / length;
  std::vector<int64_t> kept;
  for (int64_t run = 0; run < runs; ++run) {
    const T* row = values.data() + run / (runs / dims[0]) * keys.dims()[1];
    const auto first = positions.begin() + run * length;
    std::stable_sort(first, first + length, [&](int64_t a, int64_t b) {
      return descending ? is_less(row[b], row[a]) : is_less(row[a], row[b]);
    });
    kept.insert(kept.end(), first, first + dims.back());
  }
  return Tensor::from_integers(DType::i32, dims, kept);
}

Tensor sort_runs(const Tensor& keys, bool descending, std::vector<int64_t> positions, int64_t length,
                 const Dims& dims) {
  if (is_float(keys.dtype())) return sort_runs_as<double>(keys, descending, std::move(positions), length, dims);
  if (keys.dtype() == DType::u64) return sort_runs_as<uint64_t>(keys, descending, std::move(positions), length, dims);
  return sort_runs_as<int64_t>(keys, descending, std::move(positions), length, dims);
}

}  // namespace

Tensor evaluate_sort(const ir::Sort& sort, const Tensor& keys, const Dims& dims) {
  const int64_t length = keys.dims()[1];
  std::vector<int64_t> positions(keys.count());
  for (int64_t i = 0; i < keys.count(); ++i) positions[i] = i % length;
  return sort_runs(keys, sort.descending, std::move(positions), length, dims);
}

Tensor evaluate_merge(const ir::Merge& merge, const Tensor& keys, const Tensor& runs, const Dims& dims) {
  return sort_runs(keys, merge.descending, load_all<int64_t>(runs), 2 * runs.dims().back(), dims);
}

}  // namespace ingot::interpreter
