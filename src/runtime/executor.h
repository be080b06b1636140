// What a back end provides. The public Engine and Context are thin layers over these two classes.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/bindings.h"
#include "runtime/plan.h"

namespace ingot {

// The memory that runs change: an arena, fault words and staged tensors. One thread uses it at a time.
// Bindings must have passed `check_complete`, and get the shapes that a run computes.
class Executor {
 public:
  virtual ~Executor() = default;

  // Starts a run on the caller's CUstream, or on the executor's own. On the CPU the run has ended on return.
  // It starts with report_deferred_faults.
  virtual void enqueue(Bindings& bindings, std::optional<void*> stream) = 0;
  // Waits for the runs so far, and throws if one of them raised a fault. The last run's bindings must still exist.
  virtual void wait() = 0;
  // Throws if an earlier run has raised a deferred fault by now. Only then does it wait.
  virtual void report_deferred_faults() = 0;

  // Milliseconds for each of `iterations` runs, without copying tensors. Like `profile`, it leaves the outputs written.
  virtual std::vector<double> time(Bindings& bindings, int warmup, int iterations) = 0;
  // The mean milliseconds of each of the plan's launches.
  virtual std::vector<double> profile(Bindings& bindings, int iterations) = 0;
};

// A plan with its kernels and weights loaded. It is immutable, so threads may share it.
class Program {
 public:
  explicit Program(Plan plan) : plan_(std::move(plan)) {}
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  virtual ~Program() = default;

  const Plan& plan() const { return plan_; }
  // The program must outlive the executor.
  virtual std::unique_ptr<Executor> make_executor() const = 0;

 private:
  Plan plan_;
};

// Clears the fault words, and throws the message of the first that was raised.
void report_faults(const Plan& plan, std::span<uint32_t> words);

// Whether one of the words that are raised is a deferred fault's.
bool has_deferred_fault(const Plan& plan, std::span<const uint32_t> words);

// As report_faults, for a caller who has since moved on from the run that raised them.
void report_earlier_faults(const Plan& plan, std::span<uint32_t> words);

// Gives the dimensions that stay on the device the values that a run left in Space::size.
void adopt_device_sizes(const Plan& plan, std::span<const int64_t> copies, SymbolValues& sizes);

}  // namespace ingot
