#include "compiler/codegen/hazards.h"

#include <algorithm>
#include <functional>
#include <set>

namespace ingot::codegen {

int base_of(const Function& function, int buffer) {
  const std::optional<Inside>& inside = function.buffers[buffer].inside;
  return inside ? inside->base : buffer;
}

Parts::Parts(const Function& function) : function_(function), counts_(function.buffers.size(), 1) {
  for (const Buffer& buffer : function.buffers) {
    if (const std::optional<Inside>& inside = buffer.inside) {
      counts_[inside->base] = std::max(counts_[inside->base], inside->first_part + inside->parts);
    }
  }
}

std::vector<Parts::Part> Parts::of(int buffer) const {
  const Inside covered = function_.buffers[buffer].inside.value_or(Inside{.base = buffer, .parts = counts_[buffer]});
  std::vector<Part> parts;
  parts.reserve(covered.parts);
  for (int part = 0; part < covered.parts; ++part) parts.emplace_back(covered.base, covered.first_part + part);
  return parts;
}

std::vector<int> Hazards::add(const Launch& launch) {
  const int own = launches_++;
  std::set<int, std::greater<>> earlier;
  for (const Argument& argument : launch.arguments) {
    const std::optional<PointerArgument> memory = memory_of(argument);
    if (!memory) continue;
    for (const Parts::Part& part : parts_.of(memory->buffer)) {
      History& history = histories_[part];
      earlier.insert(history.writer);
      if (memory->access == Access::read) {
        history.readers.push_back(own);
      } else {
        earlier.insert(history.readers.begin(), history.readers.end());
        history = {own};
      }
    }
  }
  earlier.erase(-1);
  earlier.erase(own);
  return {earlier.begin(), earlier.end()};
}

}  // namespace ingot::codegen
