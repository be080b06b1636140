// A part of a model, lowered as it would be in the middle of an engine, so that its kernels can become a plugin.
#pragma once

#include "compiler/external/contract.h"
#include "compiler/tuning/tuner.h"

namespace ingot::kernelgen {

// How a tensor lies where it enters or leaves a region.
struct Edge {
  std::vector<int> order;  // Its axes in memory, from the outermost.
  bool rounded = false;    // Whether it is in 16 bits, in a precision that has them.
};

struct Region {
  ir::Graph graph;           // Its inputs are the data, then the weights.
  std::vector<Edge> inputs;  // There is one for each input that is data and not a weight.
  std::vector<Edge> outputs;
  std::string signature;
};

// No kernel depends on a weight's values, so one plugin serves all the regions that are alike.
class LoweredRegion {
 public:
  LoweredRegion(const Region& region, passes::Formats formats);

  const ir::Graph& graph() const { return graph_; }

  // The weights of several elements that these kernels process on every run, though `compile` would have done so once.
  const std::vector<std::string>& unpacked_weights() const { return unpacked_weights_; }

  // Up to `most` candidates for each of its kernels.
  std::vector<tuning::Choices> choices(size_t most) const;

  // Returns the contract that launches these kernels by their `entry`. There must be one from each of the choices.
  external::Variant variant(std::span<const codegen::Candidate> kernels) const;

 private:
  // Returns false if an output turns out to need a kernel that copies it. That is noted in `copied`, for the next
  // attempt.
  bool lower(const Region& region, const std::vector<std::optional<Tensor>>& stand_ins, std::vector<bool>& copied);

  passes::Formats formats_;
  ir::Graph graph_;
  codegen::Fusion fusion_;
  std::vector<std::string> unpacked_weights_;
  external::Variant ports_;                 // It has only the inputs, the outputs and the conditions.
  std::map<ir::Value, std::string> names_;  // The names of those inputs and outputs.
};

}  // namespace ingot::kernelgen
