// What a model should give: the NPZ file that `prepare` writes and `verify` reads.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "driver/inputs/fingerprint.h"

namespace ingot {

// A run's results, as torch or a package's demo saved them.
struct Results {
  NamedTensors outputs;            // Of one call, or of several as base/calls.h joins them.
  std::vector<double> timings_ms;  // Empty if the run wasn't timed.
};

// Separates the array `benchmark_timings_ms` from the outputs.
Results split_results(const NamedTensors& arrays, std::string_view label);

// How `Reference::source` begins if onnxruntime computed the outputs, and how it ends if Ingot did.
constexpr std::string_view kPeerSource = "onnxruntime ";
constexpr std::string_view kOwnSource = "'s own fp32 on the CPU";
// The whole source of outputs that this release computed.
std::string own_source();

struct Reference {
  Results results;
  std::optional<Fingerprints> inputs;  // Nothing for a plain NPZ of outputs, which doesn't say what it was fed.
  std::string source;                  // What computed the outputs: "torch 2.11.0". Empty for a plain NPZ.
  std::string benchmark_device;        // Where it was timed.
};

void write_reference(const std::filesystem::path& path, const Reference& reference);
// Throws if the file has no output.
Reference read_reference(const std::filesystem::path& path);

// "out/model.onnx" gives "out/model.reference.npz".
std::filesystem::path reference_beside(std::filesystem::path file);

}  // namespace ingot
