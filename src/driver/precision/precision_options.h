// The options that `compile`, `build` and `diagnose` have for a precision, beyond its name.
#pragma once

#include <filesystem>

#include "compiler/api/compile.h"
#include "compiler/api/model.h"
#include "driver/inputs/samples.h"
#include "driver/precision/precision_pins.h"

namespace ingot {

// What is empty wasn't given.
struct PrecisionOptions {
  std::filesystem::path calibration_cache;
  std::string dataset;
  bool refresh_manifest = false;
  std::vector<KeptPrecision> kept;
};

// Finds out before any long work that the options contradict each other, or name what isn't there.
void check(const PrecisionOptions& options, Precision precision);

// The calibration cache and the dataset's files, which no output may replace.
std::vector<std::filesystem::path> files_read(const PrecisionOptions& options, Reporter& reporter);

// The dataset's samples, in batches like the example. Empty if there is no dataset.
SampleSource open_dataset(const PrecisionOptions& options, const onnx::Model& model, const NamedTensors& example,
                          const std::vector<onnx::DynamicAxis>& ranges, Reporter& reporter);

// The pins, and for int8 and fp8 the ranges: from the cache, which must suit `sample`, else from `samples`, which
// may be empty.
PrecisionChoices choices_for(const ir::Graph& graph, CompileOptions engine, const PrecisionOptions& options,
                             const Sample& sample, const SampleSource& samples, Reporter& reporter);

}  // namespace ingot
