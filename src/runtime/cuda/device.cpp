#include "runtime/cuda/device.h"

#include <array>

#include "base/error.h"
#include "runtime/cuda/driver.h"

namespace ingot::cuda {

int device_count() {
  if (!driver().is_installed) return 0;
  const CUresult result = driver().cuInit(0);
  if (result == CUDA_ERROR_NO_DEVICE) return 0;
  if (result != CUDA_SUCCESS) fail("the NVIDIA driver is installed but can't start: {}", describe(result));
  int count = 0;
  INGOT_CUDA(cuDeviceGetCount, &count);
  return count;
}

std::optional<DeviceInfo> find_device(int index) {
  if (index < 0 || index >= device_count()) return std::nullopt;
  CUdevice device = 0;
  INGOT_CUDA(cuDeviceGet, &device, index);
  const auto attribute = [&](CUdevice_attribute which) { return device_attribute(index, which); };
  std::array<char, 256> name{};
  INGOT_CUDA(cuDeviceGetName, name.data(), static_cast<int>(name.size()) - 1, device);
  return DeviceInfo{.name = name.data(),
                    .sm = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                    .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                    .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                    .driver = driver().version};
}

void require_gpu(int index) {
  if (!driver().is_installed) fail("this needs an NVIDIA GPU, but the NVIDIA driver (libcuda.so.1) is not installed");
  const int count = device_count();
  if (index < 0 || index >= count) fail("there is no GPU {}: this machine has {}, numbered from 0", index, count);
}

DeviceInfo require_device(int index) {
  if (std::optional<DeviceInfo> device = find_device(index)) return std::move(*device);
  if (!driver().is_installed) {
    fail(
        "this engine needs an NVIDIA GPU, but the NVIDIA driver (libcuda.so.1) is not installed; install it, or "
        "compile the model with --arch-spec cpu");
  }
  const int count = device_count();
  if (count == 0)
    fail("this engine needs an NVIDIA GPU, but the driver finds none; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  fail("there is no GPU {}: this machine has {}, numbered from 0", index, count);
}

}  // namespace ingot::cuda
