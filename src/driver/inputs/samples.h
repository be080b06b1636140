// Cuts a dataset into samples that a model takes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/api/model.h"
#include "driver/inputs/dataset.h"

namespace ingot {

struct SampleInput {
  onnx::DeclaredInput declared;
  int64_t batch = 1;  // How many rows make a sample, where a stacked file has no axis of its own for the samples.
};

struct Sample {
  std::string name;  // "cats/7.npz", "images.npy[7]", "images.npy[8:12]"
  NamedTensors inputs;
};

using SampleVisitor = std::function<void(const Sample&)>;
// Visits the same samples at each call.
using SampleSource = std::function<void(const SampleVisitor&)>;

// For a message: "float32[?,3]".
std::string describe_type(const onnx::DeclaredInput& input);

// Describes what a dataset must hold for each input. An axis with a range may have any size, even if the model fixes
// it. An open batch takes its size from `example`, else from the model, else it is 1.
std::vector<SampleInput> sample_inputs(std::vector<onnx::DeclaredInput> declared, const NamedTensors& example,
                                       const std::vector<onnx::DynamicAxis>& ranges);

// Visits at least one sample, and holds only one in memory at a time. A sample of the wrong type or shape, or with a
// NaN, is an error that names it. So is one for which `visit` throws.
void for_each_sample(const Dataset& dataset, const std::vector<SampleInput>& inputs, Reporter& reporter,
                     const SampleVisitor& visit);

// Returns a source that calls for_each_sample, and gives its notes only on the first pass. The reporter must outlive
// the source.
SampleSource stream_of(Dataset dataset, std::vector<SampleInput> inputs, Reporter& reporter);

Sample first_sample(const Dataset& dataset, const std::vector<SampleInput>& inputs);

}  // namespace ingot
