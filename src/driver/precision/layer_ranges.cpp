#include "driver/precision/layer_ranges.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "compiler/channel_ranges.h"
#include "compiler/passes/codes.h"
#include "compiler/passes/formats.h"
#include "driver/common/first_few.h"
#include "driver/precision/graph_queries.h"
#include "driver/precision/renumbered_names.h"
#include "driver/precision/stand_in.h"

namespace ingot {
namespace {

std::vector<Layer> layers_in_need(const ir::Graph& graph, const CompileOptions& options) {
  std::vector<Layer> layers = layers_of(graph, options.target, options.precision, options.choices);
  std::erase_if(layers, [&](const Layer& layer) {
    return layer.tensors.empty() || options.choices.pinned.contains(layer.origin);
  });
  return layers;
}

std::vector<int> without_range(const std::vector<Layer>& layers, const Ranges& ranges) {
  std::vector<int> origins;
  for (const Layer& layer : layers) {
    const auto known = [&](const std::string& name) { return ranges.contains(name); };
    if (std::ranges::none_of(layer.tensors, known)) origins.push_back(layer.origin);
  }
  return origins;
}

void note_without_range(const ir::Graph& graph, const std::vector<int>& origins, std::string_view reason,
                        Reporter& reporter) {
  if (origins.empty()) return;
  reporter.note(strformat("{} layer(s) stay in fp16, since {}: {}", origins.size(), reason,
                          first_few(short_names(graph, origins))));
}

// TensorRT also lists the tensors that its parser adds, and the weights.
bool is_named_by_tensorrt(std::string_view name) {
  return name.find("(Unnamed ") != std::string_view::npos || name.find("ONNXTRT_") != std::string_view::npos ||
         name.ends_with("_output");
}

// By origin, the layers whose operands are both dequantised, and whether the 8-bit kernels take their scales.
std::map<int, bool> find_layers_with_scales(const ir::Graph& graph) {
  const auto dequantized = [&](ir::Value x) {
    x = passes::look_through_views(graph, x).value;
    if (passes::is_map(graph[x], ir::MapOp::cast)) x = graph[x].operands[0];
    return passes::dequantizes(graph, graph[x]);
  };
  passes::Constants constants;
  std::map<int, bool> fits;
  for (const ir::Value value : find_weighted_products(graph)) {
    const ir::Node& node = graph[value];
    if (node.origins.empty() || !passes::Formats::has_gemm(graph, node)) continue;
    if (!dequantized(node.operands[0]) || !dequantized(node.operands[1])) continue;
    fits[node.origins[0]] = passes::as_scaled_product(graph, constants, node).has_value();
  }
  return fits;
}

// Throws if a layer has no other name for its data.
void forget_renumbered(const std::filesystem::path& path, const ir::Graph& graph, const std::vector<Layer>& layers,
                       const std::vector<std::string>& foreign, Ranges& known) {
  std::set<std::string> listed(foreign.begin(), foreign.end());
  for (const auto& [name, range] : known) listed.insert(name);
  const std::set<std::string> renumbered = find_renumbered(listed, graph);
  for (const std::string& name : renumbered) known.erase(name);
  for (const Layer& layer : layers) {
    if (std::ranges::any_of(layer.tensors, [&](const std::string& name) { return known.contains(name); })) continue;
    const auto doubtful = std::ranges::find_first_of(layer.tensors, renumbered);
    if (doubtful == layer.tensors.end()) continue;
    fail(
        "{} was made for another model, or another export of this one: it numbers its tensors differently, so its '{}' "
        "may not be the data of {}; calibrate this ONNX file",
        path.string(), *doubtful, short_name(graph.origins[layer.origin]));
  }
}

}  // namespace

Ranges ranges_from_cache(const std::filesystem::path& path, const ir::Graph& graph, const CompileOptions& options,
                         Reporter& reporter) {
  const Ranges listed = parse_calibration_cache(map_file(path).text(), path.string()).ranges;
  if (listed.empty()) fail("{} has a header, but no tensors", path.string());
  std::set<std::string_view> names;
  for (const ir::Output& tensor : graph.tensors) names.insert(tensor.name);
  Ranges known;
  Ranges of_channels;
  std::vector<std::string> foreign;
  for (const auto& [name, range] : listed) {
    if (names.contains(name)) {
      known.emplace(name, range);
    } else if (tensor_in(name) != name) {
      of_channels.emplace(name, range);
    } else if (!is_named_by_tensorrt(name)) {
      foreign.push_back(name);
    }
  }
  if (known.empty() || foreign.size() > known.size()) {
    fail("{} was made for another model: this one has only {} of its {} tensors{}", path.string(), known.size(),
         listed.size() - of_channels.size(), foreign.empty() ? "" : ", and not " + first_few(foreign));
  }
  // An exporter numbers its tensors, so all the names of a small model may be in a large one too.
  const std::vector<Layer> layers = layers_in_need(graph, options);
  if (const std::vector<int> lacking = without_range(layers, known); 2 * lacking.size() > layers.size()) {
    fail("{} was made for another model: it has ranges for only {} of this one's {} layers, and none for {}",
         path.string(), layers.size() - lacking.size(), layers.size(), first_few(short_names(graph, lacking)));
  }
  forget_renumbered(path, graph, layers, foreign, known);

  std::erase_if(known, [](const auto& entry) { return !std::isnormal(entry.second); });
  const std::vector<ir::Output> activations = find_activations(graph);
  const auto covered = std::ranges::count_if(activations, [&](const auto& one) { return known.contains(one.name); });
  reporter.note(strformat("{} covers {} of the model's {} tensors{}", path.string(), covered, activations.size(),
                          foreign.empty() ? "" : ", and has others that the model lacks: " + first_few(foreign)));
  note_without_range(graph, without_range(layers, known), "it has no usable range for their data", reporter);
  known.merge(of_channels);
  return known;
}

Ranges ranges_from_samples(const SampleSource& samples, const ir::Graph& graph, const CompileOptions& options,
                           Reporter& reporter) {
  const std::vector<Layer> layers = layers_in_need(graph, options);
  std::set<std::string_view> wanted;
  for (const Layer& layer : layers) wanted.insert(layer.tensors.front());
  std::vector<ir::Output> tensors = graph.tensors;
  std::erase_if(tensors, [&](const ir::Output& tensor) { return !wanted.contains(tensor.name); });
  Ranges ranges = measure_ranges(graph, tensors, samples, default_range_method(options.precision),
                                 exact_engine(options.target), reporter);
  note_without_range(graph, without_range(layers, ranges), "their data was always zero", reporter);
  return ranges;
}

bool needs_ranges(const ir::Graph& graph, const CompileOptions& options) {
  const std::vector<Layer> layers = layers_of(graph, options.target, options.precision, options.choices);
  return std::ranges::none_of(layers, is_quantized, &Layer::precision) && !layers_in_need(graph, options).empty();
}

void note_own_scales(const ir::Graph& graph, const CompileOptions& options, Reporter& reporter) {
  const std::map<int, bool> fits = find_layers_with_scales(graph);
  if (fits.empty()) return;
  std::vector<int> as_floats;
  std::vector<int> pinned;
  for (const Layer& layer : layers_of(graph, options.target, options.precision, options.choices)) {
    if (!fits.contains(layer.origin)) continue;
    const bool narrow = is_quantized(layer.precision);
    if (options.choices.pinned.contains(layer.origin)) {
      if (narrow) pinned.push_back(layer.origin);
    } else if (!narrow && !fits.at(layer.origin)) {
      as_floats.push_back(layer.origin);
    }
  }
  if (!as_floats.empty()) {
    reporter.note(strformat(
        "{} layer(s) come quantised, but are multiplied as floats, since 8 bits take data with one scale, and signed "
        "weights with no zero point and at most one scale for each output channel: {}",
        as_floats.size(), first_few(short_names(graph, as_floats))));
  }
  if (!pinned.empty()) {
    reporter.note(strformat("{} layer(s) come quantised, which --keep-precision doesn't undo: {}", pinned.size(),
                            first_few(short_names(graph, pinned))));
  }
}

}  // namespace ingot
