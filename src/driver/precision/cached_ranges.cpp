#include "driver/precision/cached_ranges.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "compiler/api/compile.h"
#include "driver/common/first_few.h"
#include "driver/common/held_notes.h"
#include "driver/precision/layer_ranges.h"
#include "driver/precision/model_identity.h"
#include "driver/precision/stand_in.h"

namespace ingot {
namespace {

// A tensor's peak on one sample may be this many times above or below its calibrated range. It can be above because
// calibration clips the tails, and below because noise in place of a real input leaves deep layers with small values.
constexpr float kMostAbove = 8;
constexpr float kMostBelow = 24;

// TensorRT also lists the tensors that its parser adds, and the weights.
bool is_named_by_tensorrt(std::string_view name) {
  return name.find("(Unnamed ") != std::string_view::npos || name.find("ONNXTRT_") != std::string_view::npos ||
         name.ends_with("_output");
}

// Translates the cache's names of tensors to this model's, by the layers that read them. An exporter names tensors by
// counting, as in relu_3, so in another export the same name may mean another tensor.
Ranges under_own_names(const Ranges& listed, const ModelIdentity& theirs, const ModelIdentity& own) {
  if (theirs.layers == own.layers) return listed;
  std::multimap<std::string_view, std::string> new_names;
  for (const auto& [number, name] : theirs.layers) {
    if (own.layers.contains(number)) new_names.emplace(name, own.layers.at(number));
  }
  Ranges renamed;
  for (const auto& [tensor, range] : listed) {
    const auto [first, end] = new_names.equal_range(tensor);
    for (auto name = first; name != end; ++name) renamed[name->second] = range;
  }
  return renamed;
}

// A cache's entries, split into those for the model's tensors and the names that the model lacks.
struct Entries {
  Ranges tensors;
  std::vector<std::string> foreign;
};

Entries sort_out(const Ranges& listed, const ir::Graph& graph) {
  std::set<std::string_view> names;
  for (const ir::Output& tensor : graph.tensors) names.insert(tensor.name);
  Entries entries;
  for (const auto& [name, range] : listed) {
    if (names.contains(name)) {
      entries.tensors.emplace(name, range);
    } else if (!is_named_by_tensorrt(name)) {
      entries.foreign.push_back(name);
    }
  }
  return entries;
}

void check_names(const std::string& label, const Entries& entries, size_t listed, const ir::Graph& graph,
                 const std::vector<Layer>& layers) {
  const auto& [known, foreign] = entries;
  if (known.empty() || foreign.size() > known.size()) {
    fail("{} was made for another model: this one has only {} of its {} tensors{}", label, known.size(), listed,
         foreign.empty() ? "" : ", and not " + first_few(foreign));
  }
  // Finding all the cache's names in the model isn't enough. An exporter numbers its tensors, so a large model may have
  // all the names of a small one.
  if (const std::vector<int> lacking = without_range(layers, known); 2 * lacking.size() > layers.size()) {
    fail("{} was made for another model: it has ranges for only {} of this one's {} layers, and none for {}", label,
         layers.size() - lacking.size(), layers.size(), first_few(short_names(graph, lacking)));
  }
}

// Finds the inputs, and the activations of the layers that follow no other layer. These don't depend on any layer's
// weights, so they show how the sample's magnitude differs from that of the calibration data.
std::set<ir::Value> find_entrances(const ir::Graph& graph) {
  std::vector<bool> follows_layer(graph.size());
  const ir::Values weighted = find_weighted_layers(graph);
  for (const ir::Value layer : weighted) follows_layer[layer] = true;
  for (ir::Value value = 0; value < graph.size(); ++value) {
    if (std::ranges::any_of(graph[value].operands, [&](ir::Value x) -> bool { return follows_layer[x]; })) {
      follows_layer[value] = true;
    }
  }
  std::set<ir::Value> entrances(graph.inputs.begin(), graph.inputs.end());
  for (const ir::Value layer : weighted) {
    const ir::Value data = graph[layer].operands[0];
    if (!follows_layer[data]) entrances.insert(before_reshapes(graph, data));
  }
  return entrances;
}

// Refuses a cache whose ranges are far from what the tensors reach on the sample. If the sample itself is larger or
// smaller than the calibration data, every tensor may differ by up to the same factor.
void check_against_sample(const std::string& label, const Ranges& ranges, const ir::Graph& graph,
                          const std::vector<Layer>& layers, const Sample& sample, const Target& target,
                          Reporter& reporter) {
  std::vector<std::pair<std::string, int>> used;  // Each tensor, with the origin of its layer.
  for (const Layer& layer : layers) {
    const auto name = std::ranges::find_if(layer.tensors, [&](const std::string& x) { return ranges.contains(x); });
    if (name != layer.tensors.end()) used.emplace_back(*name, layer.origin);
  }
  if (used.empty()) return;
  const std::set<ir::Value> entrances = find_entrances(graph);
  const auto is_entrance = [&](const ir::Output& x) { return entrances.contains(before_reshapes(graph, x.value)); };
  std::vector<ir::Output> tensors = find_activations(graph);
  std::erase_if(tensors, [&](const ir::Output& x) {
    const bool is_used = std::ranges::any_of(used, [&](const auto& one) { return one.first == x.name; });
    return !ranges.contains(x.name) || !(is_used || is_entrance(x));
  });

  Ranges peaks;
  try {
    HeldNotes unheard(reporter);
    const SampleSource once = [&](const SampleVisitor& visit) { visit(sample); };
    peaks = measure_ranges(graph, tensors, once, RangeMethod::minmax, exact_engine(target), unheard);
  } catch (const Error& error) {
    // This is an error only if the target is this machine. Compiling for another must work without a C++ compiler here,
    // and with a sample that can't run.
    if (target.present) fail("{}: {}", sample.name, error.what());
    reporter.note(strformat("{} is not checked against the sample, since this machine's CPU can't run the model: {}",
                            label, error.what()));
    return;
  }

  float loudest = 1;
  float quietest = 1;
  for (const ir::Output& tensor : tensors) {
    if (!is_entrance(tensor)) continue;
    loudest = std::max(loudest, peaks[tensor.name].peak / ranges.at(tensor.name).peak);
    quietest = std::min(quietest, peaks[tensor.name].peak / ranges.at(tensor.name).peak);
  }
  for (const auto& [name, origin] : used) {
    const float ratio = peaks[name].peak / ranges.at(name).peak;
    // A tensor that the sample leaves at zero says nothing about its range.
    if (ratio == 0 || (ratio <= kMostAbove * loudest && ratio >= quietest / kMostBelow)) continue;
    fail(
        "{} was made for other weights or another export: it gives '{}', the data of {}, a range of {:.3g}, but on the "
        "sample that tensor reaches {:.3g}; calibrate this ONNX file, or if the cache is its own, pass a real input as "
        "the sample",
        label, name, short_name(graph.origins[origin]), ranges.at(name).peak, peaks[name].peak);
  }
}

}  // namespace

Ranges ranges_from_cache(const std::filesystem::path& path, const ir::Graph& graph, const Sample& sample,
                         const CompileOptions& options, Reporter& reporter) {
  const std::string label = path.string();
  CalibrationCache cache = parse_calibration_cache(map_file(path).text(), label);
  if (cache.ranges.empty()) fail("{} has a header, but no tensors", label);
  if (cache.model) {
    const ModelIdentity own = identity_of(graph);
    if (own.weights != cache.model->weights) {
      fail("{} was made for another model, or for other weights of this one; calibrate this ONNX file", label);
    }
    cache.ranges = under_own_names(cache.ranges, *cache.model, own);
  }

  Entries entries = sort_out(cache.ranges, graph);
  Ranges& known = entries.tensors;
  const std::vector<Layer> layers = layers_in_need(graph, options);
  if (cache.model) {
    entries.foreign.clear();  // The model is the same, so these are only another export's names.
  } else {
    check_names(label, entries, cache.ranges.size(), graph, layers);
  }
  std::erase_if(known, [](const auto& entry) { return !std::isnormal(entry.second.peak); });
  if (!cache.model) check_against_sample(label, known, graph, layers, sample, options.target, reporter);

  const std::vector<ir::Output> activations = find_activations(graph);
  const auto covered = std::ranges::count_if(activations, [&](const auto& one) { return known.contains(one.name); });
  const std::string others = ", and has others that the model lacks: " + first_few(entries.foreign);
  reporter.note(strformat("{} covers {} of the model's {} tensors{}", label, covered, activations.size(),
                          entries.foreign.empty() ? "" : others));
  note_without_range(graph, without_range(layers, known), "it has no usable range for their data", reporter);
  return known;
}

}  // namespace ingot
