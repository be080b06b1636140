// Kernels that a user gives as PTX or as CUDA source.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "base/error.h"
#include "compiler/api/plugin.h"
#include "compiler/api/toolchain.h"
#include "python/gpu.h"
#include "python/module.h"
#include "runtime/cuda/device.h"

namespace ingot::python {
namespace {

using namespace nb::literals;
using Extents = std::array<unsigned, 3>;

class KernelFunction {
 public:
  // The driver compiles the PTX for that GPU.
  KernelFunction(const std::string& ptx, const std::string& entry, int gpu) : gpu_(gpu) {
    const WithoutGil unlocked;
    cuda::require_gpu(gpu);
    const cuda::ContextScope scope(cuda::primary_context(gpu));
    const cuda::RelaxedCaptureScope relaxed;
    std::array<char, 4096> log{};
    std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
    CUmodule module = nullptr;
    const CUresult result = cuda::driver().cuModuleLoadDataEx(&module, ptx.c_str(), 2, options.data(), values.data());
    if (result != CUDA_SUCCESS) fail("can't load kernel {}: {}\n{}", entry, cuda::describe(result), log.data());
    module_ = {module, cuda::driver().cuModuleUnload};
    INGOT_CUDA(cuModuleGetFunction, &function_, module, entry.c_str());
  }

  // The caller has checked `arguments` against the kernel's parameters.
  void launch(const Extents& grid, const Extents& block, int shared_bytes, uintptr_t stream,
              const std::vector<nb::bytes>& arguments) {
    std::vector<void*> parameters;
    parameters.reserve(arguments.size());
    for (const nb::bytes& argument : arguments) parameters.push_back(const_cast<void*>(argument.data()));
    const cuda::ContextScope scope(cuda::primary_context(gpu_));
    if (shared_bytes > allowed_shared_bytes_) {
      const CUresult result =
          cuda::driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes);
      if (result != CUDA_SUCCESS)
        fail("the kernel can't have {} bytes of shared memory: {}", shared_bytes, cuda::describe(result));
      allowed_shared_bytes_ = shared_bytes;
    }
    const CUlaunchConfig config{.gridDimX = grid[0],
                                .gridDimY = grid[1],
                                .gridDimZ = grid[2],
                                .blockDimX = block[0],
                                .blockDimY = block[1],
                                .blockDimZ = block[2],
                                .sharedMemBytes = static_cast<unsigned>(shared_bytes),
                                .hStream = as_stream(stream)};
    const WithoutGil unlocked;
    INGOT_CUDA(cuLaunchKernelEx, &config, function_, parameters.data(), nullptr);
  }

 private:
  int gpu_;
  cuda::Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
  int allowed_shared_bytes_ = 0;
};

std::pair<std::string, std::string> compile_ptx(const std::string& source, const std::string& file_name,
                                                const std::string& arch_spec, const std::vector<std::string>& options) {
  const WithoutGil unlocked;
  const Target target = parse_target(arch_spec);
  if (target.backend != Backend::cuda) fail("CUDA source can't be compiled for '{}', which is no GPU", arch_spec);
  Ptx ptx = compile_to_ptx(target, source, file_name, options);
  return {std::move(ptx.text), std::move(ptx.log)};
}

std::string_view kind_of(const external::Parameter& parameter) {
  using Kind = external::ValueType::Kind;
  switch (parameter.type.kind) {
    case Kind::pointer: return "pointer";
    case Kind::real: return "float";
    case Kind::bits: return "bits";
    case Kind::other: return "struct";
    default: return "integer";
  }
}

}  // namespace

void define_kernel(nb::module_& module) {
  nb::class_<external::Parameter>(module, "KernelParameter")
      .def_prop_ro("kind", kind_of)
      .def_prop_ro("size", [](const external::Parameter& parameter) { return parameter.type.bytes; })
      .def_ro("unused", &external::Parameter::unused);
  nb::class_<external::Signature>(module, "KernelSignature")
      .def_prop_ro("parameters",
                   [](const external::Signature& signature) {
                     return signature.parameters.value_or(std::vector<external::Parameter>());
                   })
      .def_ro("required_block", &external::Signature::required_block)
      .def_ro("largest_block", &external::Signature::largest_block);
  module.def("find_ptx_entry", external::find_ptx_entry, "ptx"_a, "name"_a);
  module.def("signature_in_ptx", external::signature_in_ptx, "ptx"_a, "entry"_a);
  nb::class_<KernelFunction>(module, "Function")
      .def(nb::init<const std::string&, const std::string&, int>(), "ptx"_a, "entry"_a, "gpu"_a)
      .def("launch", &KernelFunction::launch, "grid"_a, "block"_a, "shared_bytes"_a, "stream"_a, "arguments"_a);
  module.def("compile_ptx", compile_ptx, "source"_a, "file_name"_a, "arch_spec"_a, "options"_a,
             "Returns the PTX, and NVRTC's log.");
}

}  // namespace ingot::python
