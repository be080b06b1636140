// A profile from any source, with each kernel tied to the nodes and torch modules that it computes.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "package/layer_profile.h"
#include "package/model_nodes.h"
#include "package/package_record.h"

namespace ingot {

struct TimedKernel {
  std::string label;
  double ms = 0;
  std::optional<LayerRoofline> roofline;
  std::vector<int> nodes;            // Ascending positions in Profile::nodes.
  std::vector<std::string> modules;  // Distinct paths, of which the root's is empty. None if no module is known.
};

struct Profile {
  std::vector<TimedKernel> kernels;
  ModelNodes nodes;
  std::vector<Origin> origins;  // One for each node, with its window and shapes if they are known.
  bool has_edges = false;       // The nodes are from an fx_nodes.json, so selectors match as they will in `prepare`.

  double total_ms() const;

  // Call this before adding any kernel. The nodes are those of `fx_nodes` if it is given, and otherwise those of the
  // origins.
  void set_model(const std::vector<Origin>& all, std::optional<ModelNodes> fx_nodes);
  void add_kernel(const LayerTime& layer, std::vector<int> positions);
  // Adds the kernels of a demo's profile. It throws for a node that the model lacks, and `model` names the model in
  // that error.
  void add_layers(const std::vector<LayerTime>& layers, std::string_view model);
};

// Takes a record that was read with its engine. The profile has no kernels if the package has never run.
Profile profile_of(const PackageRecord& record, const std::filesystem::path& package);

// Recovers what it can of a model from a profile alone: the nodes' names, and their operators where the names include
// them.
std::vector<Origin> origins_named_by(const std::vector<LayerTime>& layers);

}  // namespace ingot
