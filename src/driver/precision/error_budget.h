// The --max-error option of `compile`: widens as few layers as will meet it.
#pragma once

#include "compiler/compile.h"
#include "driver/precision/error_meter.h"
#include "driver/precision/precision_pins.h"

namespace ingot {

struct WidenedLayer {
  std::vector<int> origins;  // Of the products, or for a part of the model with none, of all its nodes.
  Precision precision = Precision::fp32;
};

struct Widening {
  Pins pins;  // Those of the options too.
  std::vector<WidenedLayer> layers;
};

// `fixed` are the user's pins, which stay as they are. Throws if no choice meets the budget.
Widening widen_to_meet(double budget, const ir::Graph& graph, const CompileOptions& options, const Pins& fixed,
                       const ErrorMeter& meter, Reporter& reporter);

}  // namespace ingot
