#include "runtime/addresses.h"

#include "runtime/bindings.h"

namespace ingot {

Addresses::Addresses(const Function& function, const Fixed& fixed)
    : addresses_(function.buffers.size()), ports_(function.inputs.size() + function.outputs.size()) {
  for (size_t index = 0; index < addresses_.size(); ++index) {
    const std::optional<Inside>& inside = function.buffers[index].inside;
    const Buffer& whole = function.buffers[inside ? inside->base : index];
    const int64_t within = inside ? inside->offset : 0;
    switch (whole.space) {
      case Space::weights: addresses_[index] = fixed.weights + whole.offset + within; break;
      case Space::arena: addresses_[index] = fixed.arena + whole.offset + within; break;
      case Space::fault: addresses_[index] = fixed.faults + whole.offset + within; break;
      case Space::size: addresses_[index] = fixed.sizes + whole.offset + within; break;
      case Space::state: state_.push_back({index, whole.offset + within}); break;
      case Space::input:
      case Space::output: ports_[binding_index(function, whole)].push_back({index, within}); break;
    }
  }
}

void Addresses::move(std::span<const Follower> followers, uintptr_t start) {
  for (const Follower& follower : followers) addresses_[follower.buffer] = start + follower.offset;
}

}  // namespace ingot
