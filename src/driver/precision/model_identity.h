// What a calibration cache records of its model: the weights, and which tensor is each layer's data.
#pragma once

#include "compiler/api/graph.h"
#include "driver/precision/calibration_cache.h"

namespace ingot {

// Another export of the model, or one at another batch size, gives the same hash and the same numbers to its layers.
ModelIdentity identity_of(const ir::Graph& graph);

}  // namespace ingot
