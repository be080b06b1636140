#include "driver/inputs/engine_ranges.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace ingot {

DynamicDims ranges_of(const Plan& plan, const IoFormats& formats) {
  constexpr std::array kModelAxisOfNhwc{0, 2, 3, 1};
  DynamicDims ranges;
  for (const Port& port : plan.main().inputs) {
    const IoFormat* format = find_format(formats, port.name);
    for (int axis = 0; axis < std::ssize(port.shape); ++axis) {
      if (port.shape[axis].is_constant()) continue;
      const auto size = std::ranges::find(plan.main().dimensions, port.shape[axis].name(), &Dimension::name);
      INGOT_CHECK(size != plan.main().dimensions.end());
      const int own = format != nullptr && format->channels_last ? kModelAxisOfNhwc.at(axis) : axis;
      ranges.push_back({port.name, own, size->min, size->opt, size->max, size->name});
    }
  }
  return ranges;
}

}  // namespace ingot
