// What can be said of an ONNX model without a sample, and without importing it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/origin.h"
#include "compiler/onnx/dynamic_axes.h"

namespace ingot::onnx {

class Model;

struct DeclaredValue {
  std::string name;
  std::string type;            // "float32[batch,3,?]"
  std::optional<DType> dtype;  // Nothing for one that Ingot lacks.
};

struct UnsupportedNode {
  Origin origin;
  std::string reason;
  bool in_subgraph = false;  // An import may skip it, as in a branch that is never taken.
};

struct ModelDescription {
  std::string producer;                   // "pytorch 2.10.0"
  std::map<std::string, int64_t> opsets;  // By domain. The standard one is "ai.onnx".
  std::vector<DeclaredValue> inputs;      // Those that a caller must supply.
  std::vector<DeclaredValue> outputs;     // Those that a caller gets.
  std::vector<DeclaredValue> state;
  std::vector<std::string> functions;  // Empty if it has just one. Otherwise a port's name is "FUNCTION/PORT".
  std::vector<DynamicAxis> dynamic_axes;
  // With subgraphs, and with functions inlined. A domain other than the standard one is a prefix: "com.microsoft.Gelu".
  std::map<std::string, int64_t> operator_counts;
  std::vector<Origin> nodes;             // Likewise, and without their shapes.
  int64_t weight_bytes = 0;              // Of initializers and Constant nodes, external data included.
  std::set<std::string> external_files;  // As the model names them.
  bool may_draw = false;                 // Whether a node may draw random numbers.
  bool has_kernels = false;              // Whether a node carries native code of its own.
  // Those whose operator Ingot lacks. An import may also refuse a node for its types, shapes or attributes.
  std::vector<UnsupportedNode> unsupported;
};

// Reads no external data. Model::description calls this once, and keeps the result.
ModelDescription describe_model(const Model& model);

}  // namespace ingot::onnx
