// The --io-format option: inputs and outputs in another type or layout than the model's own.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/api/graph.h"

namespace ingot {

struct IoFormat {
  std::string name;
  DType dtype = DType::f32;
  bool channels_last = false;  // [N, C, H, W] becomes [N, H, W, C].
};
using IoFormats = std::vector<IoFormat>;

// Reads and writes NAME=DTYPE[:nhwc].
IoFormat parse_io_format(std::string_view text);
std::string to_string(const IoFormat& format);

// Null if there is none.
const IoFormat* find_format(const IoFormats& formats, std::string_view name);

// Gives the ports their formats. The conversions are ordinary nodes, which fuse into the first and last kernels.
ir::Graph with_io_formats(ir::Graph graph, const IoFormats& formats);

// A sample of the model's inputs as the engine takes it. Throws if an integer type can't hold a value.
NamedTensors with_io_formats(const NamedTensors& inputs, const IoFormats& formats);

// An engine's outputs with their axes in the model's order.
NamedTensors in_model_layout(const NamedTensors& outputs, const IoFormats& formats);

}  // namespace ingot
