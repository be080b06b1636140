// Finds the launches that must keep their order because they use the same memory.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "runtime/plan.h"

namespace ingot::codegen {

// The buffer that this one lies inside, or itself.
int base_of(const Function& function, int buffer);

// The smallest pieces of memory that a function tells apart: a base, and the number of one of its parts.
class Parts {
 public:
  using Part = std::pair<int, int>;

  explicit Parts(const Function& function);
  std::vector<Part> of(int buffer) const;

 private:
  const Function& function_;
  std::vector<int> counts_;  // For each base.
};

// Follows the launches of one segment in their order. It takes buffers with different bases to share no memory.
class Hazards {
 public:
  explicit Hazards(const Parts& parts) : parts_(parts) {}

  // Takes the next launch. Gives the earlier ones that wrote what it reads or writes, or read what it writes, numbered
  // from 0 and the latest first.
  std::vector<int> add(const Launch& launch);

 private:
  struct History {
    int writer = -1;
    std::vector<int> readers;  // Since then.
  };

  const Parts& parts_;
  std::map<Parts::Part, History> histories_;
  int launches_ = 0;
};

}  // namespace ingot::codegen
