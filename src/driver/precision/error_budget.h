// Widens as few layers as will meet an error budget.
#pragma once

#include "compiler/api/compile.h"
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
  std::optional<Measurement>
      unmet;  // With every layer in fp32, if even that breaks the budget. The rest is then empty.
};

// `aim` is the share of the meter's budget to stay within. `fixed` are the user's pins, which stay as they are.
Widening widen_to_meet(double aim, const ir::Graph& graph, const CompileOptions& options, const Pins& fixed,
                       const ErrorMeter& meter, Reporter& reporter);

}  // namespace ingot
