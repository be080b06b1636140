// Scores engines as `verify` does, against the model in fp32.
#pragma once

#include "base/file.h"
#include "compiler/toolchain/target.h"
#include "driver/inputs/io_formats.h"
#include "driver/inputs/samples.h"

namespace ingot {

// The relative L2 error. It is infinite for another shape, and for a NaN or an infinity that only one side has.
double error_between(const Tensor& exact, const Tensor& got);

// The reference outputs wait on disk.
class ErrorMeter {
 public:
  // The graph and the samples are in the model's own formats, and the engines in `formats`.
  ErrorMeter(const ir::Graph& graph, IoFormats formats, SampleSource samples, const Target& target, Reporter& reporter);

  // For each sample, the largest relative L2 error of an output. `only` lists the samples to run, if not all.
  std::vector<double> errors(Plan plan, const std::vector<size_t>& only = {}) const;

 private:
  std::filesystem::path file_of(size_t sample) const;

  IoFormats formats_;
  SampleSource samples_;
  TemporaryFolder references_;
};

}  // namespace ingot
