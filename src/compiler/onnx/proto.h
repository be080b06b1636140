// The messages of onnx.proto that Ingot uses. All text and data point into the model's bytes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace ingot::onnx {

struct Property {
  std::string_view key;
  std::string_view value;
};
std::optional<std::string_view> find_property(const std::vector<Property>& properties, std::string_view key);

struct TensorProto {
  std::string_view name;
  int64_t data_type = 0;
  std::vector<int64_t> dims;
  // The elements are in one of these four.
  std::optional<std::string_view> raw_data;
  std::vector<double> reals;
  std::vector<int64_t> integers;  // Also the bits of 16-bit floats.
  std::vector<Property> external_data;
  bool is_external = false;
};

struct ValueInfoProto {
  struct Axis {
    int64_t size = -1;  // Negative if it is open.
    std::string_view symbol;
  };

  std::string_view name;
  bool is_tensor = false;
  int64_t data_type = 0;
  std::optional<std::vector<Axis>> shape;
};

struct NodeProto;

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
};

struct AttributeProto {
  enum class Type : uint8_t { other, real, integer, text, tensor, graph, reals, integers, texts };

  std::string_view name;
  std::string_view reference;  // In a function's body: the caller's attribute that this one stands for.
  Type type = Type::other;
  double real = 0;
  int64_t integer = 0;
  std::string_view text;
  TensorProto tensor;
  GraphProto graph;
  std::vector<double> reals;
  std::vector<int64_t> integers;
  std::vector<std::string_view> texts;
};

// A function or an operator. The standard domain is always spelled "".
struct OperatorName {
  std::string_view domain;
  std::string_view name;
  std::string_view overload;
  bool operator==(const OperatorName&) const = default;
};

struct NodeProto {
  std::string_view name;
  OperatorName op;
  std::vector<std::string_view> inputs;  // An empty name is an optional one left out.
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
  std::vector<Property> metadata;
};

struct FunctionProto {
  OperatorName op;
  std::optional<int64_t> opset;  // Of the standard domain.
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<std::string_view> attributes;  // Those without a default.
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
};

struct ModelProto {
  std::string_view producer;
  std::string_view producer_version;
  std::map<std::string_view, int64_t> opsets;  // By domain.
  std::optional<int64_t> opset;                // Of the standard domain.
  GraphProto graph;
  std::vector<FunctionProto> functions;
  std::vector<Property> metadata;
};

// Null if the model has none of this name.
const FunctionProto* find_function(const ModelProto& model, const OperatorName& op);

// This limits the nesting of subgraphs and function calls, so that a malformed file can't exhaust the stack.
constexpr int kMaxNesting = 64;
constexpr int64_t kMaxNodes = 1'000'000;  // With functions inlined.

// Throws an Error that gives the cause but not the file.
ModelProto parse_model(std::string_view bytes);

}  // namespace ingot::onnx
