// `ingot build`: prepare, compile and verify in one go.
#pragma once

#include <filesystem>

#include "package/verify/verdict.h"
#include "workflow/compile.h"
#include "workflow/prepare.h"

namespace ingot {

// An empty path was not given.
struct BuildOptions {
  std::filesystem::path model;  // A .py file or a checkpoint as `prepare` takes them, or an ONNX file.

  // These two are only for an ONNX file. By default the inputs are the dataset's first sample, or else synthetic. The
  // default reference is onnxruntime's, or else Ingot's own fp32 on the CPU.
  std::filesystem::path inputs;
  std::filesystem::path reference;

  // Where to keep what is made on the way. The reference is always kept, by default beside the package.
  std::filesystem::path onnx_out;
  std::filesystem::path inputs_out;
  std::filesystem::path reference_out;

  TorchBenchmark benchmark;
  ExportOptions exporting;
  PackageOptions package;
  VerifyOptions verify;  // Its max_error is the package's too.
};

struct BuildResult {
  CompiledPackage package;
  Verdict verdict;
  std::vector<SiteCapacity> capacities;
};

BuildResult build(const BuildOptions& options, Reporter& reporter);

}  // namespace ingot
