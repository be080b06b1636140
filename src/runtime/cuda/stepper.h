#pragma once

#include <map>

#include "runtime/cuda/schedule.h"
#include "runtime/steps.h"

namespace ingot::cuda {

// Runs a function that has steps. A kernel that uses a size which the run computes is launched by itself, since that
// would seldom be the same twice. The stretches between such kernels are replayed as graphs.
class Stepper final : private StepRunner {
 public:
  // All of these must outlive it. `buffers` has the addresses for the run at hand.
  Stepper(const Function& function, std::span<const Module> modules, std::span<const uintptr_t> buffers,
          std::span<uint32_t> faults);

  // It waits for the stream whenever it reads a value, but not at the end. If there are `milliseconds`, one for each
  // launch, it waits for every launch too, and adds its time.
  void run(Bindings& bindings, CUstream stream, std::span<double> milliseconds = {});

 private:
  void launch(const step::Segment& segment, const SymbolValues& sizes) override;
  void copy(int from, int to, int64_t offset, int64_t bytes) override;
  int64_t read(int buffer, size_t bytes) override;
  void replay(const step::Segment& segment);
  void launch_singly(const step::Segment& segment, const SymbolValues& sizes);

  const Function& function_;
  std::span<const Module> modules_;
  std::span<const uintptr_t> buffers_;
  std::span<uint32_t> faults_;
  Owned<void*> scalar_;
  std::vector<bool> varies_;  // For each launch, whether it uses a computed size.
  std::vector<std::optional<KernelCall>> calls_;
  std::map<std::pair<int, int>, RecentSchedules> schedules_;  // By the first launch and the count.

  // Of the run at hand.
  CUstream stream_ = nullptr;
  const SymbolValues* dimensions_ = nullptr;
  std::span<double> milliseconds_;
};

}  // namespace ingot::cuda
