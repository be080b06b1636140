#include "driver/precision/layer_ranges.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "compiler/api/compile.h"
#include "driver/common/first_few.h"
#include "driver/precision/stand_in.h"

namespace ingot {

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
