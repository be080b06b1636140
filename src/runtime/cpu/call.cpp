#include "runtime/cpu/call.h"

#include <algorithm>

namespace ingot::cpu {

void Call::evaluate(std::span<const uintptr_t> buffers, const SymbolValues& sizes) {
  tasks_ = ingot::evaluate(launch_->grid[0], sizes);
  std::ranges::transform(launch_->arguments, slots_.begin(), [&](const Argument& argument) {
    const auto* pointer = std::get_if<PointerArgument>(&argument);
    return pointer != nullptr ? static_cast<int64_t>(buffers[pointer->buffer])
                              : ingot::evaluate(std::get<SizeArgument>(argument).value, sizes);
  });
}

}  // namespace ingot::cpu
