// Lists of axes.
#pragma once

#include <vector>

namespace ingot::ir {

// first, first + 1, ..., end - 1
inline std::vector<int> axes_between(int first, int end) {
  std::vector<int> axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

// The transposition that undoes an order.
inline std::vector<int> inverse_order(const std::vector<int>& order) {
  std::vector<int> back(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) back[order[axis]] = static_cast<int>(axis);
  return back;
}

}  // namespace ingot::ir
