// Post-training quantisation. It chooses the layers that run in 8 bits, and rounds their operands. It works on an
// imported graph, because calibrated ranges go by the model's tensor names.
#pragma once

#include "compiler/passes/formats.h"
#include "compiler/passes/precision_choices.h"

namespace ingot::passes {

// Inserts quantise and dequantise pairs on the layers' operands. factor_out_scales later moves the scales behind the
// matmuls.
ir::Graph quantize(ir::Graph graph, const Formats& formats, const Ranges& ranges);

// A matmul, a convolution or an attention, and how it is to be quantised.
struct QuantizationChoice {
  ir::Value value = 0;
  Layer layer;
  ir::Value source = 0;        // The value that its data is a reshape or a transposition of.
  std::optional<float> range;  // It is set only if the layer is to be quantised.
  // SmoothQuant's factor for each channel of the data, if the channels' ranges differ widely. The data is divided by
  // it, and the weights are multiplied by it.
  std::vector<float> smoothing;
};
std::vector<QuantizationChoice> choose_quantization(const ir::Graph& graph, const Formats& formats,
                                                    const Ranges& ranges);

}  // namespace ingot::passes
