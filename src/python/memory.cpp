// Memory by its address, and copies.
#include <nanobind/stl/optional.h>
#include <sys/mman.h>

#include <array>
#include <memory>

#include "base/error.h"
#include "python/gpu.h"
#include "python/module.h"

namespace ingot::python {
namespace {

using namespace nb::literals;

struct DeviceMemory {
  cuda::Owned<CUdeviceptr> owned;
};

void allocate(DeviceMemory* self, size_t size, bool is_managed) {
  const OnCurrentGpu scope;
  if (!is_managed || size == 0) {
    new (self) DeviceMemory{cuda::allocate_device(size, "an allocation")};
    return;
  }
  const cuda::RelaxedCaptureScope relaxed;
  CUdeviceptr memory = 0;
  INGOT_CUDA(cuMemAllocManaged, &memory, size, CU_MEM_ATTACH_GLOBAL);
  new (self) DeviceMemory{{memory, cuda::driver().cuMemFree}};
}

// Zeroed pages that are locked afterwards, not allocated by CUDA. So they can be unlocked while arrays still view them.
class PinnedMemory {
 public:
  explicit PinnedMemory(size_t size) {
    const OnCurrentGpu scope;
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) fail("out of host memory: {} bytes are needed", size);
    pages_ = {pages, [size](void* mapped) { munmap(mapped, size); }};
    const cuda::RelaxedCaptureScope relaxed;
    INGOT_CUDA(cuMemHostRegister, pages, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    lock_ = {pages, cuda::driver().cuMemHostUnregister};
    INGOT_CUDA(cuMemHostGetDevicePointer, &device_address_, pages, 0);
  }

  CUdeviceptr address() const { return cuda::address_of(pages_.get()); }
  CUdeviceptr device_address() const { return device_address_; }
  void unlock() { lock_ = {}; }

 private:
  std::shared_ptr<void> pages_;
  cuda::Owned<void*> lock_;
  CUdeviceptr device_address_ = 0;
};

std::optional<size_t> bytes_from(CUdeviceptr address) {
  const OnCurrentGpu scope;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  unsigned type = 0;
  CUdeviceptr start = 0;
  size_t size = 0;
  std::array<void*, 3> values{&type, &start, &size};
  INGOT_CUDA(cuPointerGetAttributes, 3, attributes.data(), values.data(), address);
  if (type == 0) return std::nullopt;
  // Registered host memory may have its range at another address than the one asked about.
  return address >= start && address - start <= size ? size - (address - start) : SIZE_MAX;
}

bool is_mapped(uintptr_t address, size_t size) {
  const size_t lead = address % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return size == 0 || msync(reinterpret_cast<void*>(address - lead), lead + size, MS_ASYNC) == 0;
}

void copy(CUdeviceptr to, CUdeviceptr from, size_t size, uintptr_t stream, bool wait) {
  const OnCurrentGpu scope;
  const WithoutGil unlocked;
  cuda::copy_async(to, from, size, as_stream(stream));
  if (wait) INGOT_CUDA(cuStreamSynchronize, as_stream(stream));
}

}  // namespace

void define_memory(nb::module_& module) {
  nb::class_<DeviceMemory>(module, "DeviceMemory")
      .def("__init__", allocate, "size"_a, "is_managed"_a = false)
      .def_prop_ro("address", [](const DeviceMemory& memory) { return memory.owned.get(); });
  nb::class_<PinnedMemory>(module, "PinnedMemory")
      .def(nb::init<size_t>(), "size"_a)
      .def_prop_ro("address", &PinnedMemory::address)
      .def_prop_ro("device_address", &PinnedMemory::device_address)
      .def("unlock", &PinnedMemory::unlock);
  module.def("bytes_from", bytes_from, "address"_a,
             "The bytes from the address to the end of its allocation, or None if CUDA doesn't know it.");
  module.def("is_mapped", is_mapped, "address"_a, "size"_a, "Whether this process has all of that host memory.");
  module.def("copy", copy, "to"_a, "source"_a, "size"_a, "stream"_a, "wait"_a, "It checks neither address.");
}

}  // namespace ingot::python
