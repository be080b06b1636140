// The current GPU, for the functions of ingot.core. All of them work in a GPU's primary context.
#pragma once

#include <cstdint>

#include "runtime/cuda/resources.h"

namespace ingot::python {

// The GPU of this thread's current CUDA context, which the CUDA runtime and PyTorch use too. It is 0 if there is none.
int current_gpu();

// Makes the current GPU's primary context current, and then restores the caller's.
class OnCurrentGpu : cuda::ContextScope {
 public:
  OnCurrentGpu() : ContextScope(cuda::primary_context(current_gpu())) {}
};

// Python passes a stream's handle as an integer.
inline CUstream as_stream(uintptr_t handle) { return reinterpret_cast<CUstream>(handle); }

}  // namespace ingot::python
