#include "runtime/cuda/fence.h"

#include <utility>

#include "base/error.h"

namespace ingot::cuda {

StreamFence::StreamFence(CUcontext context) : context_(context) {
  const ContextScope scope(context);
  const RelaxedCaptureScope relaxed;
  finished_ = create_event(CU_EVENT_DISABLE_TIMING);
}

StreamFence::~StreamFence() {
  const RelaxedCaptureScope relaxed;
  if (pending_stream_) driver().cuEventSynchronize(finished_.get());
}

void StreamFence::follow(CUstream stream) const {
  // The per-thread stream has one handle for a different stream in each thread.
  if (pending_stream_ && (*pending_stream_ != stream || stream == CU_STREAM_PER_THREAD)) {
    INGOT_CUDA(cuStreamWaitEvent, stream, finished_.get(), CU_EVENT_WAIT_DEFAULT);
  }
}

void StreamFence::mark_end(CUstream stream) {
  INGOT_CUDA(cuEventRecord, finished_.get(), stream);
  pending_stream_ = stream;
}

void StreamFence::wait() {
  if (!std::exchange(pending_stream_, std::nullopt)) return;
  const ContextScope scope(context_);
  const RelaxedCaptureScope relaxed;
  check_run(driver().cuEventSynchronize(finished_.get()));
}

void check_run(CUresult result) {
  if (result != CUDA_SUCCESS) fail("the run failed on the GPU: {}", describe(result));
}

}  // namespace ingot::cuda
