// Widens as few layers as will meet an error budget.
#pragma once

#include "compiler/api/compile.h"
#include "driver/precision/error_meter.h"
#include "driver/precision/precision_pins.h"

namespace ingot {

struct WidenedLayer {
  std::vector<int> origins;  // The origins of its matmuls and convolutions, or of all its nodes if it has none.
  Precision precision = Precision::fp32;
};

struct Widening {
  Pins pins;  // These include the pins of the options.
  std::vector<WidenedLayer> layers;
  // Set if the budget is broken even with every layer in fp32, to that measurement. The other fields are then empty.
  std::optional<Measurement> unmet;
};

// `aim` is the share of the meter's budget to stay within. `fixed` are the user's pins, which stay as they are.
Widening widen_to_meet(double aim, const ir::Graph& graph, const CompileOptions& options, const Pins& fixed,
                       const ErrorMeter& meter, Reporter& reporter);

}  // namespace ingot
