// It knows nothing of how the arena was planned. It plays the function through, and tracks who owns each byte.
#include "compiler/codegen/verify_memory.h"

#include <map>

#include "base/error.h"
#include "compiler/codegen/ancestry.h"
#include "compiler/codegen/hazards.h"

namespace ingot::codegen {
namespace {

class MemoryVerifier {
 public:
  explicit MemoryVerifier(const Function& function) : function_(function), parts_(function) {}

  void play(const Steps& steps) {
    for (const Step& step : steps) {
      user_ = "a step";
      std::visit([&](const auto& action) { this->play(action); }, step.action);
    }
  }

 private:
  struct Tenant {
    int64_t end;
    int base;
  };

  // Within the segment at hand.
  struct Uses {
    std::vector<int> own;
    std::vector<std::pair<int, int>> earlier_tenants;  // The launches that used its memory before, and their buffers.
  };

  void play(const step::Assign& /*assign*/) {}
  void play(const step::Read& read) { use({read.buffer, Access::read}); }

  void play(const step::Copy& copy) {
    use({copy.from, Access::read});
    use({copy.to, Access::write});
  }

  void play(const step::Branch& branch) {
    use({branch.condition, Access::read});
    play(branch.then);
    play(branch.otherwise);
  }

  // A second iteration shows what the first has overwritten. The loops inside it have shown theirs already.
  void play(const step::Repeat& repeat) {
    const auto iterate = [&] {
      if (repeat.condition) use({*repeat.condition, Access::read});
      play(repeat.body);
    };
    iterate();
    if (std::exchange(repeating_, true)) return;
    iterate();
    repeating_ = false;
  }

  void play(const step::Segment& segment) {
    const Ancestry ancestry(function_, segment);
    Hazards hazards(parts_);
    uses_.clear();
    for (int index = 0; index < segment.count; ++index) {
      const Launch& launch = function_.launches[segment.first + index];
      user_ = strformat("launch {} ({})", segment.first + index, launch.label);
      for (const int earlier : hazards.add(launch)) {
        if (ancestry.precedes(earlier, index)) continue;
        fail("invalid plan: {} may overlap with launch {}, which uses the same buffer", user_, segment.first + earlier);
      }
      std::vector<PointerArgument> memory;
      for (const Argument& argument : launch.arguments) {
        if (const std::optional<PointerArgument> one = memory_of(argument)) memory.push_back(*one);
      }
      for (const PointerArgument& one : memory) {
        use(one);
        uses_[base_of(function_, one.buffer)].own.push_back(index);
      }
      for (const PointerArgument& one : memory) {
        const int base = base_of(function_, one.buffer);
        for (const auto& [earlier, other] : uses_[base].earlier_tenants) {
          if (ancestry.precedes(earlier, index)) continue;
          fail(
              "invalid plan: {} uses buffer {}, which shares memory with buffer {}, while launch {} may still use that",
              user_, base, other, segment.first + earlier);
        }
      }
    }
  }

  void use(PointerArgument memory) {
    const Buffer& buffer = function_.buffers[memory.buffer];
    if (buffer.space != Space::arena || buffer.size == 0) return;
    for (const Parts::Part& part : parts_.of(memory.buffer)) {
      const auto found = contents_.find(part);
      if (memory.access != Access::write && found == contents_.end()) {
        fail("invalid plan: {} reads buffer {} before it is written", user_, memory.buffer);
      }
      if (memory.access != Access::write && found->second != part.first) {
        fail("invalid plan: {} reads buffer {} after buffer {} has overwritten it", user_, memory.buffer,
             found->second);
      }
      contents_[part] = part.first;
    }
    if (memory.access == Access::write) move_in(base_of(function_, memory.buffer));
  }

  void move_in(int base) {
    const int64_t start = function_.buffers[base].offset;
    const int64_t end = start + function_.buffers[base].size;
    split_at(start);
    split_at(end);
    for (auto tenant = tenants_.lower_bound(start); tenant != tenants_.end() && tenant->first < end;) {
      if (const int other = tenant->second.base; other != base) evict(other, base);
      tenant = tenants_.erase(tenant);
    }
    tenants_[start] = {end, base};
  }

  void split_at(int64_t offset) {
    const auto next = tenants_.lower_bound(offset);
    if (next == tenants_.begin()) return;
    Tenant& before = std::prev(next)->second;
    if (before.end > offset) tenants_[offset] = {std::exchange(before.end, offset), before.base};
  }

  void evict(int base, int newcomer) {
    for (const Parts::Part& part : parts_.of(base)) {
      if (const auto found = contents_.find(part); found != contents_.end()) found->second = newcomer;
    }
    for (const int launch : uses_[base].own) uses_[newcomer].earlier_tenants.emplace_back(launch, base);
  }

  const Function& function_;
  Parts parts_;
  std::map<int64_t, Tenant> tenants_;    // Ranges of the arena, by their start.
  std::map<Parts::Part, int> contents_;  // For each part that has been written, the base whose data lies there now.
  std::map<int, Uses> uses_;             // By base.
  std::string user_;
  bool repeating_ = false;
};

}  // namespace

void verify_memory(const Function& function) { MemoryVerifier(function).play(steps_of(function)); }

}  // namespace ingot::codegen
