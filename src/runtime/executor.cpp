#include "runtime/executor.h"

#include <algorithm>

#include "base/error.h"

namespace ingot {

void report_faults(const Plan& plan, std::span<uint32_t> words) {
  const auto raised = std::ranges::find_if(words, [](uint32_t word) { return word != 0; });
  if (raised == words.end()) return;
  const std::string message = fault_message(plan.faults[raised - words.begin()], *raised);
  std::ranges::fill(words, 0);
  throw Error(message);
}

bool has_deferred_fault(const Plan& plan, std::span<const uint32_t> words) {
  for (size_t index = 0; index < words.size(); ++index) {
    if (words[index] != 0 && plan.faults[index].deferred) return true;
  }
  return false;
}

void report_earlier_faults(const Plan& plan, std::span<uint32_t> words) {
  try {
    report_faults(plan, words);
  } catch (const Error& error) {
    fail("an earlier run failed: {}", error.what());
  }
}

void adopt_device_sizes(const Plan& plan, std::span<const int64_t> copies, SymbolValues& sizes) {
  for (size_t index = 0; index < plan.dimensions.size(); ++index) {
    const Dimension& dimension = plan.dimensions[index];
    if (dimension.on_device) sizes.at(dimension.name) = std::clamp(copies[index], dimension.min, dimension.max);
  }
}

}  // namespace ingot
