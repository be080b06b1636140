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

// An axis with a range is open, even if the model fixes it. An open batch has the size in `example`, else the model's,
// else 1.
std::vector<SampleInput> sample_inputs(std::vector<onnx::DeclaredInput> declared, const NamedTensors& example,
                                       const std::vector<onnx::DynamicAxis>& ranges);

// Holds one sample at a time, and never gives none. A sample of the wrong type or shape, or with a NaN, is an error
// that names it, and so is one for which `visit` throws.
void for_each_sample(const Dataset& dataset, const std::vector<SampleInput>& inputs, Reporter& reporter,
                     const SampleVisitor& visit);

// Calls for_each_sample, whose notes only the first pass gives. The reporter must outlive it.
SampleSource stream_of(Dataset dataset, std::vector<SampleInput> inputs, Reporter& reporter);

Sample first_sample(const Dataset& dataset, const std::vector<SampleInput>& inputs);

}  // namespace ingot
