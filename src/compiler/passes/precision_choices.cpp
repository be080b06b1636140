#include "compiler/passes/precision_choices.h"

#include "compiler/passes/quantize.h"

namespace ingot {

std::vector<Layer> layers_of(const ir::Graph& graph, const Target& target, Precision precision,
                             const PrecisionChoices& choices) {
  std::vector<Layer> layers;
  for (passes::QuantizationChoice& choice :
       passes::choose_quantization(graph, {target, precision, choices.pinned}, choices.ranges)) {
    layers.push_back(std::move(choice.layer));
  }
  return layers;
}

}  // namespace ingot
