#include "compiler/codegen/arena.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/codegen/ancestry.h"
#include "compiler/codegen/hazards.h"

namespace ingot::codegen {
namespace {

// Time counts launches and steps in the order in which they are written. Every launch past `last` is a descendant of
// all that use the buffer, so two buffers whose lifetimes don't meet can share memory however the GPU orders its work.
struct Lifetime {
  int first = 0;
  int last = 0;
  int64_t bytes = 0;
};

// For each launch of the segment, the last one that may overlap with it.
std::vector<int> find_horizons(const Function& function, step::Segment segment) {
  std::vector<int> horizons;
  Ancestry ancestry;
  for (int index = 0; index < segment.count; ++index) {
    const std::vector<int> after = edges_within(function.launches[segment.first + index], segment);
    const int first = ancestry.first_unordered(after);
    ancestry.add(after);
    horizons.push_back(index);
    for (int earlier = first; earlier < index; ++earlier) {
      if (!ancestry.precedes(earlier, index)) horizons[earlier] = index;
    }
  }
  return horizons;
}

class LifetimeFinder {
 public:
  explicit LifetimeFinder(const Function& function) : function_(function) { add(steps_of(function)); }

  // By base.
  std::map<int, Lifetime> take() { return std::move(lifetimes_); }

 private:
  void use(int buffer, int overlap = 0) {
    const int base = base_of(function_, buffer);
    if (function_.buffers[base].space != Space::arena) return;
    Lifetime& lifetime = lifetimes_.try_emplace(base, Lifetime{now_, now_, function_.buffers[base].size}).first->second;
    lifetime.last = std::max(lifetime.last, now_ + overlap);
  }

  void add(const Steps& steps) {
    for (const Step& step : steps) {
      ++now_;
      std::visit([&](const auto& action) { this->add(action); }, step.action);
    }
  }

  void add(const step::Assign& /*assign*/) {}
  void add(const step::Read& read) { use(read.buffer); }

  void add(const step::Copy& copy) {
    use(copy.from);
    use(copy.to);
  }

  void add(const step::Branch& branch) {
    use(branch.condition);
    add(branch.then);
    add(branch.otherwise);
  }

  // What comes into the loop must outlast every iteration, and a stack fills up over all of them.
  void add(const step::Repeat& repeat) {
    const int start = now_;
    if (repeat.condition) use(*repeat.condition);
    for (const Step& step : repeat.body) {
      if (const auto* copy = std::get_if<step::Copy>(&step.action)) use(copy->to);
    }
    add(repeat.body);
    for (auto& [buffer, lifetime] : lifetimes_) {
      if (lifetime.first <= start && lifetime.last >= start) lifetime.last = now_;
    }
  }

  void add(const step::Segment& segment) {
    const std::vector<int> horizons = find_horizons(function_, segment);
    for (int index = 0; index < segment.count; ++index) {
      ++now_;
      for (const Argument& argument : function_.launches[segment.first + index].arguments) {
        if (const std::optional<PointerArgument> memory = memory_of(argument))
          use(memory->buffer, horizons[index] - index);
      }
    }
  }

  const Function& function_;
  int now_ = 0;
  std::map<int, Lifetime> lifetimes_;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;
  int64_t size = 0;
};

// Puts each at the lowest offset that is free throughout its life.
ArenaLayout place_in_order(std::span<const Lifetime> tensors, std::span<const size_t> order) {
  ArenaLayout layout{std::vector<int64_t>(tensors.size())};
  std::vector<size_t> placed;  // By offset.
  for (const size_t i : order) {
    const Lifetime& tensor = tensors[i];
    int64_t offset = 0;
    for (const size_t other : placed) {
      if (tensors[other].last < tensor.first || tensor.last < tensors[other].first) continue;
      if (offset + tensor.bytes <= layout.offsets[other]) break;
      const int64_t end = layout.offsets[other] + tensors[other].bytes;
      offset = std::max(offset, (end + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment);
    }
    layout.offsets[i] = offset;
    layout.size = std::max(layout.size, offset + tensor.bytes);
    placed.insert(std::ranges::upper_bound(placed, offset, {}, [&](size_t other) { return layout.offsets[other]; }), i);
  }
  return layout;
}

// Largest first usually packs best, but gives a chain of nearly equal tensors three places where two would do.
ArenaLayout plan_arena(std::span<const Lifetime> tensors) {
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return tensors[i].bytes; });
  const ArenaLayout by_size = place_in_order(tensors, order);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return tensors[i].first; });
  const ArenaLayout by_time = place_in_order(tensors, order);
  return by_time.size < by_size.size ? by_time : by_size;
}

}  // namespace

void place_in_arena(Function& function) {
  const std::map<int, Lifetime> used = LifetimeFinder(function).take();
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(used.size());
  for (const auto& [buffer, lifetime] : used) lifetimes.push_back(lifetime);
  const ArenaLayout layout = plan_arena(lifetimes);
  for (size_t position = 0; const auto& [buffer, lifetime] : used)
    function.buffers[buffer].offset = layout.offsets[position++];
  // A buffer that nothing touches stays at offset 0, but must still lie inside the arena.
  function.arena_size = layout.size;
  for (const Buffer& buffer : function.buffers) {
    if (buffer.space == Space::arena) function.arena_size = std::max(function.arena_size, buffer.size);
  }
}

}  // namespace ingot::codegen
