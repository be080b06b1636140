// Runs a plan's main function one launch at a time, on its own back end, and shows what each has left in memory.
#pragma once

#include <functional>
#include <future>
#include <memory>

#include "base/tensor.h"
#include "runtime/addresses.h"
#include "runtime/steps.h"

namespace ingot {

class WatchedPlan final : private StepRunner {
 public:
  // Gets the index of the launch that has just ended, and the sizes that it had.
  using Watcher = std::function<void(int launch, const SymbolValues& sizes)>;

  // The plan must outlive this, and suit this machine.
  explicit WatchedPlan(const Plan& plan);
  ~WatchedPlan() override;

  void run(const NamedTensors& inputs, const Watcher& watcher);
  // For a watcher: shows the first bytes of a buffer, in pieces of whole elements.
  using Viewer = std::function<void(std::span<const std::byte>)>;
  void peek(int buffer, size_t bytes, const Viewer& viewer);

  class Device;

 private:
  void launch(const step::Segment& segment, const SymbolValues& sizes) override;
  void copy(int from, int to, int64_t offset, int64_t bytes) override;
  int64_t read(int buffer, size_t bytes) override;

  const Plan& plan_;
  const Function& function_;
  std::unique_ptr<Device> device_;
  Addresses::Fixed spaces_;
  Addresses addresses_;
  std::vector<uintptr_t> inputs_;
  const Watcher* watcher_ = nullptr;
};

// The first use of the GPU takes a few hundred milliseconds. This spends them on another thread, and leaves any failure
// for that use to report.
[[nodiscard]] std::future<void> open_gpu_ahead();

}  // namespace ingot
