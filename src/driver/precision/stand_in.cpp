#include "driver/precision/stand_in.h"

namespace ingot {

CompileOptions exact_engine(const Target& target) {
  return {.target = target.present ? target : parse_target("cpu"), .precision = Precision::fp32, .tune = false};
}

CompileOptions trial_engine(const ir::Graph& graph, CompileOptions options) {
  options.tune = false;
  options.dump_folder.reset();
  if (options.target.present) return options;
  if (is_quantized(options.precision)) {
    for (const Layer& layer : layers_of(graph, options.target, options.precision, options.choices)) {
      if (!is_quantized(layer.precision)) options.choices.pinned.emplace(layer.origin, layer.precision);
    }
  }
  options.target = parse_target("cpu");
  return options;
}

}  // namespace ingot
