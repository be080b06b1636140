// The tensors of a plan that outlive a run.
#pragma once

#include <string_view>

#include "runtime/executor.h"

namespace ingot {

// One copy of a plan's state, which runs of any of its functions read and update. A program may have many, such as one
// for each conversation. No run that uses it may be in flight during these calls.
class State {
 public:
  // It starts with the initial values. The program must outlive it.
  explicit State(const Program& program);
  State(State&&) = default;

  State clone() const;
  void reset();
  Tensor read(std::string_view name) const;
  void write(std::string_view name, const Tensor& value);

  const Program& program() const { return program_; }
  // The start of Space::state.
  uintptr_t address() const { return reinterpret_cast<uintptr_t>(memory_.get()); }

 private:
  State(const Program& program, Allocation memory) : program_(program), memory_(std::move(memory)) {}

  const StateTensor& find(std::string_view name) const;
  void* place_of(const StateTensor& tensor) const { return static_cast<std::byte*>(memory_.get()) + tensor.offset; }

  const Program& program_;
  Allocation memory_;
};

}  // namespace ingot
