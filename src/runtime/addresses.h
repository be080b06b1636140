// Turns a function's buffers into addresses, for every executor.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/plan.h"

namespace ingot {

inline uintptr_t integer_address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

class Addresses {
 public:
  // Where the spaces start that stay put from run to run.
  struct Fixed {
    uintptr_t weights = 0;
    uintptr_t arena = 0;
    uintptr_t faults = 0;
    uintptr_t sizes = 0;
  };

  Addresses(const Function& function, const Fixed& fixed);

  // `binding` is a position in Bindings::all(). Neither allocates.
  void move_port(size_t binding, uintptr_t address) { move(ports_[binding], address); }
  void move_state(uintptr_t address) { move(state_, address); }

  // One for each buffer. The span stays valid, and follows the moves.
  std::span<const uintptr_t> all() const { return addresses_; }
  uintptr_t operator[](size_t buffer) const { return addresses_[buffer]; }

 private:
  // A buffer in memory that the caller owns.
  struct Follower {
    size_t buffer;
    int64_t offset;
  };

  void move(std::span<const Follower> followers, uintptr_t start);

  std::vector<uintptr_t> addresses_;
  std::vector<std::vector<Follower>> ports_;
  std::vector<Follower> state_;
};

}  // namespace ingot
