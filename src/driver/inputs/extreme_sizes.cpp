#include "driver/inputs/extreme_sizes.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "compiler/api/graph.h"

namespace ingot {
namespace {

// Bounds the search for sizes that meet the plan's conditions, which mostly ask for multiples of a small power of two.
constexpr int64_t kMostSteps = 1024;

bool meets_conditions(const Plan& plan, const SymbolValues& sizes) {
  return std::ranges::all_of(plan.main().conditions, [&](const Condition& condition) {
    return evaluate(condition.left, sizes) == evaluate(condition.right, sizes);
  });
}

// Searches for a size of `follower` that meets the plan's conditions, as when a mask must be as long as two other
// inputs together. The search bisects, so it assumes that the two sides of the first unmet condition cross only once.
bool follow(const Plan& plan, const Dimension& follower, SymbolValues& sizes) {
  const auto gap = [&](const Condition& condition) {
    return evaluate(condition.left, sizes) - evaluate(condition.right, sizes);
  };
  const auto unmet = std::ranges::find_if(plan.main().conditions, gap);
  if (unmet == plan.main().conditions.end()) return true;
  int64_t& size = sizes[follower.name];
  const int64_t before = std::exchange(size, follower.min);
  const int64_t sign = gap(*unmet) > 0 ? 1 : -1;
  int64_t low = follower.min;
  for (int64_t high = follower.max; low < high;) {
    size = std::midpoint(low, high);
    if (sign * gap(*unmet) > 0) {
      low = size + 1;
    } else {
      high = size;
    }
  }
  size = low;
  if (meets_conditions(plan, sizes)) return true;
  size = before;
  return false;
}

// Starts from the tuned sizes, which meet the conditions. Each dimension in turn then moves as far towards its `end` as
// the conditions allow, and a later dimension may move with it to keep them met.
SymbolValues sizes_towards(const Plan& plan, int64_t Dimension::*end) {
  SymbolValues sizes;
  SymbolValues ends;
  std::vector<Dimension> chosen;
  for (const Dimension& dimension : plan.main().dimensions) {
    if (dimension.is_computed()) continue;
    chosen.push_back(dimension);
    sizes[dimension.name] = dimension.opt;
    ends[dimension.name] = dimension.*end;
  }
  if (meets_conditions(plan, ends)) return ends;
  // Wide ranges go last, since they are the likeliest to be able to follow the others.
  std::ranges::stable_sort(chosen, {}, [](const Dimension& one) { return one.max - one.min; });
  for (auto dimension = chosen.begin(); dimension != chosen.end(); ++dimension) {
    const auto follows = [&](const Dimension& later) { return follow(plan, later, sizes); };
    const auto fits = [&] {
      return meets_conditions(plan, sizes) || std::any_of(dimension + 1, chosen.end(), follows);
    };
    int64_t& size = sizes[dimension->name];
    const int64_t tuned = std::exchange(size, ends[dimension->name]);
    for (int64_t step = 0; size != tuned && !fits(); ++step) {
      size = step == kMostSteps ? tuned : size + (size < tuned ? 1 : -1);
    }
  }
  return sizes;
}

Tensor repeated_to(const Tensor& tensor, const Dims& dims) {
  if (tensor.count() == 0 || element_count(dims) == 0) return {tensor.dtype(), dims};
  const Shape shape(dims.begin(), dims.end());
  std::vector<Expr> source = ir::coordinates(shape);
  for (size_t axis = 0; axis < dims.size(); ++axis) source[axis] = mod(source[axis], tensor.dims()[axis]);
  ir::Graph graph;
  ir::Builder b(graph);
  return evaluate_constant(graph, b.view(b.constant(tensor), shape, source));
}

}  // namespace

std::vector<Sample> at_extreme_sizes(const Plan& plan, const Sample& sample) {
  const SymbolValues smallest = sizes_towards(plan, &Dimension::min);
  const SymbolValues largest = sizes_towards(plan, &Dimension::max);
  if (smallest == largest) return {};
  std::vector<Sample> samples;
  for (const SymbolValues& sizes : {smallest, largest}) {
    const auto text = [](const auto& size) { return strformat("{} = {}", size.first, size.second); };
    Sample& resized = samples.emplace_back(Sample{strformat("{} at {}", sample.name, join(sizes, ", ", text))});
    for (const Port& port : plan.main().inputs) {
      const Tensor* input = find_tensor(sample.inputs, port.name);
      INGOT_CHECK(input != nullptr);
      Dims dims;
      for (const Expr& extent : port.shape) dims.push_back(evaluate(extent, sizes));
      resized.inputs.push_back({port.name, repeated_to(*input, dims)});
    }
  }
  return samples;
}

}  // namespace ingot
