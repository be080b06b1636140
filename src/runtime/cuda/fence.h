// Orders the runs that share some memory, whichever streams they are on.
#pragma once

#include <optional>

#include "runtime/cuda/resources.h"
#include "runtime/executor.h"

namespace ingot::cuda {

class StreamFence final : public Fence {
 public:
  explicit StreamFence(CUcontext context);
  // It waits. If the run has failed, there is no caller left to tell.
  ~StreamFence() override;

  // Makes the stream's next work follow the last run. The context must be current, as it must for `mark_end`.
  void follow(CUstream stream) const;
  // Makes the stream's work so far the last run.
  void mark_end(CUstream stream);
  void wait() override;

 private:
  CUcontext context_;
  Owned<CUevent> finished_;
  std::optional<CUstream> pending_stream_;  // The last run's stream, until that run has been waited for.
};

// Throws unless a wait for a run gave success.
void check_run(CUresult result);

}  // namespace ingot::cuda
