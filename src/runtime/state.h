// The tensors of a plan that outlive a run.
#pragma once

#include <string_view>

#include "runtime/executor.h"

namespace ingot {

// One copy of a plan's state, which runs of any of its functions read and update. A program may have many, such as one
// for each conversation. One thread uses it at a time. Runs on it take effect in the order in which they were enqueued,
// whatever their streams, and each call below first waits for those runs.
class ProgramState {
 public:
  // It starts with the initial values. The program must outlive it.
  explicit ProgramState(const Program& program);
  // Likewise, in the caller's memory on the program's device.
  ProgramState(const Program& program, void* memory, size_t size);
  ProgramState(ProgramState&&) = default;

  ProgramState clone() const;
  // Takes the values of another state of the same program.
  void assign(const ProgramState& other);
  void reset();

  Tensor read(std::string_view name) const;
  void read(std::string_view name, void* data, size_t capacity, bool on_device) const;
  void write(std::string_view name, const Tensor& value);
  void write(std::string_view name, const void* data, DType dtype, std::span<const int64_t> dims, bool on_device);

  const Program& program() const { return program_; }
  // The start of Space::state.
  uintptr_t address() const { return reinterpret_cast<uintptr_t>(memory_.get()); }
  // It follows the last run on this state.
  Fence& fence() const { return *fence_; }

 private:
  ProgramState(const Program& program, Allocation memory)
      : program_(program), memory_(std::move(memory)), fence_(program.make_fence()) {}

  const StateTensor& find(std::string_view name) const;
  void* place_of(const StateTensor& tensor) const { return static_cast<std::byte*>(memory_.get()) + tensor.offset; }
  void await_transfer(std::string_view name, const void* data, size_t bytes, bool on_device) const;

  const Program& program_;
  Allocation memory_;
  std::unique_ptr<Fence> fence_;  // It is declared last, so it has waited before the memory is freed.
};

}  // namespace ingot
