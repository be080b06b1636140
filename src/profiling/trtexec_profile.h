// What `trtexec --exportProfile` writes.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "package/layer_profile.h"

namespace ingot {

// A layer has only its `label` and `mean_ms`. `label` names the text in errors.
std::vector<LayerTime> parse_trtexec_profile(std::string_view json, std::string_view label);

struct NodesOfLayer {
  std::vector<std::string> names;
  bool is_range = false;  // "{ForeignNode[A...B]}": the two names are the first and the last of many.
};

// The `known` ONNX nodes that TensorRT joined into a layer's name, as in "A + PWN(B, C)".
NodesOfLayer nodes_of_layer(std::string_view layer, const std::set<std::string, std::less<>>& known);

}  // namespace ingot
