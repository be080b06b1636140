// The --keep-precision option.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/api/graph.h"
#include "compiler/api/target.h"

namespace ingot {

struct KeptPrecision {
  std::string glob;
  Precision precision = Precision::fp32;
  // This is set for a model that is compiled in parts, where a glob may match in only one.
  bool may_match_nothing = false;
};

using Pins = std::map<int, Precision>;  // By origin.

// Reads GLOB=PRECISION.
KeptPrecision parse_kept_precision(std::string_view text);

// A glob matches a torch module with all that is inside it, or an ONNX node by its name. The last match counts.
// Throws if one matches nothing.
Pins find_pins(const ir::Graph& graph, const std::vector<KeptPrecision>& kept, Precision model_precision);

// Compares precisions by the bits that a matmul keeps of its operands.
bool is_wider(Precision a, Precision b);

}  // namespace ingot
