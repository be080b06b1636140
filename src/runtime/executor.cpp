#include "runtime/executor.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/cpu/program.h"
#include "runtime/cuda/program.h"

namespace ingot {

std::unique_ptr<Program> load_program(Plan plan, int device) {
  if (plan.requirements.backend == Backend::cuda) return cuda::load_program(std::move(plan), device);
  if (device != 0) fail("this engine runs on the CPU, so it can't be put on device {}", device);
  return cpu::load_program(std::move(plan));
}

void report_faults(const Plan& plan, std::span<uint32_t> words) {
  const auto raised = std::ranges::find_if(words, [](uint32_t word) { return word != 0; });
  if (raised == words.end()) return;
  const std::string message = fault_message(plan.faults[raised - words.begin()], *raised);
  std::ranges::fill(words, 0);
  throw Error(message);
}

void adopt_device_sizes(const Plan& plan, std::span<const int64_t> copies, SymbolValues& sizes) {
  for (size_t index = 0; index < plan.dimensions.size(); ++index) {
    const Dimension& dimension = plan.dimensions[index];
    if (dimension.on_device) sizes.at(dimension.name) = std::clamp(copies[index], dimension.min, dimension.max);
  }
}

}  // namespace ingot
