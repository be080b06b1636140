#include "runtime/cuda/workbench.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/cuda/graph.h"
#include "runtime/cuda/module.h"

namespace ingot::cuda {

struct Workbench::State {
  DeviceInfo device = require_device(0);
  CUcontext context = primary_context(0);
  SymbolValues dimensions;
  Owned<CUstream> stream;
  std::vector<Owned<CUdeviceptr>> memory;
  std::vector<uintptr_t> addresses;
  std::vector<size_t> sizes;

  void synchronize() const { INGOT_CUDA(cuStreamSynchronize, stream.get()); }

  // Loads the kernel for as long as `use` runs, which must leave the stream idle.
  template <class Use>
  auto with_call(const Kernel& kernel, const Launch& launch, Use use) const {
    const ContextScope scope(context);
    Module module(kernel);
    module.allow(launch, device);
    return use(KernelCall(launch, module.function(), addresses, dimensions));
  }
};

Workbench::Workbench(std::span<const int64_t> buffer_sizes, SymbolValues dimensions)
    : state_(std::make_unique<State>()) {
  const ContextScope scope(state_->context);
  state_->dimensions = std::move(dimensions);
  state_->stream = create_stream(CU_STREAM_NON_BLOCKING);
  for (const int64_t size : buffer_sizes) {
    INGOT_CHECK(size >= 0);
    state_->memory.push_back(allocate_device(size, "a tuning buffer"));
    state_->addresses.push_back(state_->memory.back().get());
    state_->sizes.push_back(size);
    zero_async(state_->addresses.back(), size, state_->stream.get());
  }
  state_->synchronize();
}

Workbench::~Workbench() = default;

void Workbench::fill(int buffer, const Bytes& pattern) {
  const ContextScope scope(state_->context);
  const CUdeviceptr start = state_->addresses.at(buffer);
  const size_t size = state_->sizes[buffer];
  INGOT_CHECK(pattern.size() > 0 || size == 0);
  copy_async(start, address_of(pattern.data()), std::min(pattern.size(), size), state_->stream.get());
  for (size_t filled = pattern.size(); filled < size; filled *= 2) {
    copy_async(start + filled, start, std::min(filled, size - filled), state_->stream.get());
  }
  state_->synchronize();
}

Bytes Workbench::read(int buffer) {
  const ContextScope scope(state_->context);
  Bytes bytes = Bytes::allocate(state_->sizes.at(buffer));
  copy_async(address_of(bytes.mutable_data()), state_->addresses[buffer], bytes.size(), state_->stream.get());
  state_->synchronize();
  return bytes;
}

void Workbench::run(const Kernel& kernel, const Launch& launch) {
  state_->with_call(kernel, launch, [&](const KernelCall& call) {
    if (call.is_empty()) return;
    call.enqueue(state_->stream.get(), /*follows_kernel=*/false);
    const CUresult result = driver().cuStreamSynchronize(state_->stream.get());
    if (result != CUDA_SUCCESS) fail("'{}' failed: {}", launch.label, describe(result));
  });
}

double Workbench::time(const Kernel& kernel, const Launch& launch, int repeats, int replays) {
  return state_->with_call(kernel, launch, [&](const KernelCall& call) {
    return 1000 * std::ranges::min(time_in_chain(call, state_->stream.get(), repeats, replays));
  });
}

}  // namespace ingot::cuda
