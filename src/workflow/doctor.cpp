#include "workflow/doctor.h"

#include <functional>

#include "base/error.h"
#include "base/prefix.h"
#include "base/process.h"
#include "base/version.h"
#include "compiler/api/toolchain.h"
#include "io/python.h"
#include "package/sdk.h"
#include "runtime/cuda/driver.h"
#include "runtime/requirements.h"

namespace ingot {
namespace {

using State = Finding::State;

// An examination throws this if what it examines is absent.
struct Missing : Error {
  using Error::Error;
};

// Runs a step in which any error means that the thing is absent, rather than broken.
template <class Step>
auto look_for(const Step& step) {
  try {
    return step();
  } catch (const Error& error) {
    throw Missing(error.what());
  }
}

Finding examine(std::string subject, const std::function<std::string()>& describe) {
  try {
    return {subject, State::found, describe()};
  } catch (const Missing& error) {
    return {subject, State::missing, error.what()};
  } catch (const std::exception& error) {
    return {subject, State::broken, error.what()};
  }
}

std::string describe_installation() {
  find_sdk();
  return strformat("{} in {}\nthe manual is in share/doc/ingot, and the API's pages in lib/ingot/sdk/share/ingot/doc",
                   version_string(), installation_prefix().string());
}

std::string describe_driver() {
  const cuda::Driver& driver = cuda::driver();
  if (!driver.is_installed) {
    throw Missing("libcuda.so.1 was not found; to tune and run on a GPU, install NVIDIA's driver, 525 or later");
  }
  cuda::device_count();
  if (driver.version < 12000) fail("it is for CUDA {}; update it to 525 or later", cuda_version_name(driver.version));
  return "for CUDA " + cuda_version_name(driver.version);
}

std::string describe_gpus() {
  const int count = look_for(cuda::device_count);
  if (count == 0) {
    throw Missing(cuda::driver().is_installed ? "the driver finds none; check nvidia-smi and CUDA_VISIBLE_DEVICES"
                                              : "none without a driver; `-a sm90` and the like still compile for one");
  }
  std::vector<std::string> lines;
  for (int index = 0; index < count; ++index) {
    const cuda::DeviceInfo gpu = cuda::require_device(index);
    lines.push_back(strformat("{}: {}, sm{}, {} multiprocessors", index, gpu.name, gpu.sm, gpu.multiprocessors));
  }
  return strformat("{}\n`-a native` is {}", join(lines, "\n"), parse_target("native").name);
}

std::string describe_nvrtc(int major) {
  // The trial is for sm80, which every release of CUDA 12 and 13 knows.
  const Target target{.backend = Backend::cuda,
                      .name = major == 12 ? "JetPack 6 or a driver before 580" : "a GPU",
                      .sm = 80,
                      .cuda_major = major};
  const auto make = [&] { return make_nvrtc_compiler(target, {}); };
  const auto compiler = has_nvrtc(major, target.sm) ? make() : look_for(make);
  compiler->compile("__global__ void kernel() {}");
  return strformat("{} in {}", compiler->version(), nvrtc_folder(target).string());
}

std::string describe_compiler(std::string_view spec) {
  const auto make = [&] { return make_host_compiler(parse_target(spec), {}); };
  const bool was_named = spec == "cpu" && environment_variable("CXX");
  const auto compiler = was_named ? make() : look_for(make);
  compiler->compile("#include <cmath>\nextern \"C\" float kernel(float x) { return std::exp(x); }");
  return strformat("{}, for {}", compiler->version(), parse_target(spec).cpu_level);
}

std::string describe_arm64_runtime() {
  if (const auto folder = find_sdk_binaries("aarch64")) return "in " + folder->string();
  throw Missing("for Jetson and other arm64 packages, " + how_to_get_runtime("aarch64"));
}

std::string describe_torch() {
  if (!environment_variable("INGOT_PYTHON")) look_for(find_python);
  const std::string python = find_python();
  Reporter silent;
  auto result = look_for([&] { return run_python("ingot._prepare.probe", {}, silent); });
  if (result.contains("missing")) throw Missing(result["missing"]);
  if (result.contains("broken")) fail("{}", result["broken"]);
  return strformat("{}, in {}", result["found"], python);
}

}  // namespace

std::vector<Finding> examine_machine() {
  std::vector<Finding> findings{
      examine("Ingot", describe_installation),
      examine("driver", describe_driver),
      examine("GPUs", describe_gpus),
      examine("NVRTC 13", [] { return describe_nvrtc(13); }),
      examine("NVRTC 12", [] { return describe_nvrtc(12); }),
      examine("host compiler", [] { return describe_compiler("cpu"); }),
  };
  if (host_processor() != "aarch64") {
    findings.push_back(examine("arm64 runtime", describe_arm64_runtime));
    findings.push_back(examine("arm64 compiler", [] { return describe_compiler("arm64-cpu"); }));
  }
  findings.push_back(examine("torch", describe_torch));
  return findings;
}

}  // namespace ingot
