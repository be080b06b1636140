// Follows a function's steps on the host. A back end supplies the three things that touch its memory.
#pragma once

#include "runtime/bindings.h"

namespace ingot {

class InterruptCheck;

class StepRunner {
 public:
  // The function must outlive this.
  explicit StepRunner(const Function& function);
  StepRunner(const StepRunner&) = delete;
  StepRunner& operator=(const StepRunner&) = delete;
  virtual ~StepRunner() = default;

 protected:
  // Leaves the outputs' shapes in the bindings. It allocates nothing.
  void run_steps(Bindings& bindings);

  virtual void launch(const step::Segment& segment, const SymbolValues& sizes) = 0;
  virtual void copy(int from, int to, int64_t offset, int64_t bytes) = 0;
  // Waits for all work so far, and throws if it had a run-time error. Returns the buffer's first 0, 1 or 8 bytes as a
  // number.
  virtual int64_t read(int buffer, size_t bytes) = 0;

 private:
  void run(const Steps& steps);
  void run(const step::Segment& segment) { launch(segment, sizes_); }
  void run(const step::Read& read_size) { set(read_size.size, read(read_size.buffer, sizeof(int64_t))); }
  void run(const step::Assign& assign) { set_together(assign.assignments); }
  void run(const step::Copy& step);
  void run(const step::Branch& branch) { run(read(branch.condition, 1) != 0 ? branch.then : branch.otherwise); }
  void run(const step::Repeat& repeat);
  void stop_if_asked(InterruptCheck& interrupt);
  void set_together(std::span<const Assignment> assignments);
  void set(const std::string& size, int64_t value);

  const Function& stepped_function_;
  SymbolValues sizes_;
};

}  // namespace ingot
