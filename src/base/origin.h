#pragma once

#include <string>

namespace ingot {

// The node of the user's model that a piece of computation came from.
struct Origin {
  std::string node;          // The ONNX node's name.
  std::string op_type;       // "Conv"
  std::string module_path;   // "layer2.0.conv1"; empty for the root module, or if unknown.
  std::string module_class;  // "torch.nn.modules.conv.Conv2d"; empty if unknown.
  int call_index = 0;        // Which call of that module, for one that runs more than once.
  std::string window;        // Of a convolution or a pool: "3x3 stride 2 depthwise". Empty for other operators.
  std::string shapes;        // Of its first input and its first output: "[N,32,56,56]->[N,32,28,28]".
};

// "Conv '/layer2/conv1' (torch module layer2.conv1)"
std::string describe(const Origin& origin);

// What users know a node by, and --keep-precision takes: its torch module, else its name in the ONNX file.
std::string short_name(const Origin& origin);

}  // namespace ingot
