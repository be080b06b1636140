#include "runtime/plan.h"

#include <algorithm>

#include "base/format.h"

namespace ingot {

Block block_of(const Launch& launch) {
  return launch.block.value_or(Block{{launch.threads, 1, 1}, launch.shared_bytes});
}

bool is_computed(const Plan& plan, const Expr& expr) {
  return std::ranges::any_of(plan.dimensions, [&](const Dimension& dimension) {
    return dimension.is_computed() && depends_on(expr, dimension.name);
  });
}

bool is_on_device(std::span<const Dimension> dimensions, const Expr& expr) {
  return std::ranges::any_of(
      dimensions, [&](const Dimension& dimension) { return dimension.on_device && depends_on(expr, dimension.name); });
}

std::string fault_message(const Fault& fault, uint32_t word) {
  const std::string& text = fault.message;
  return text.ends_with("{}") ? strformat("{}{}", text.substr(0, text.size() - 2), word - 1) : text;
}

}  // namespace ingot
