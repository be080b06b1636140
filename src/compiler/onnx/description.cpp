#include "compiler/onnx/description.h"

#include <algorithm>

#include "compiler/onnx/external_nodes.h"
#include "compiler/onnx/inputs.h"
#include "compiler/onnx/interface.h"
#include "compiler/onnx/operators.h"
#include "compiler/onnx/origin.h"

namespace ingot::onnx {
namespace {

int64_t bytes_of(const TensorProto& tensor) {
  if (tensor.raw_data) return std::ssize(*tensor.raw_data);
  const std::optional<DType> dtype = dtype_from_number(tensor.data_type);
  return dtype ? byte_size(*dtype, tensor.dims) : std::ssize(tensor.integers);
}

class Survey {
 public:
  Survey(const ModelProto& model, ModelDescription& description) : model_(model), description_(description) {}

  void visit(const GraphProto& graph, const Origin* parent, int depth) {
    for (const TensorProto& initializer : graph.initializers) add_weight(initializer);
    for (const NodeProto& node : graph.nodes) visit(node, parent, depth);
  }

 private:
  void add_weight(const TensorProto& tensor) {
    const std::optional<std::string_view> location = find_property(tensor.external_data, "location");
    if (tensor.is_external && location) description_.external_files.emplace(*location);
    if (__builtin_add_overflow(description_.weight_bytes, bytes_of(tensor), &description_.weight_bytes)) {
      fail("its weights claim more than 2^63 bytes");
    }
  }

  void visit(const NodeProto& node, const Origin* parent, int depth) {
    if (depth > kMaxNesting) fail("functions and subgraphs are nested more than {} deep", kMaxNesting);
    if (++nodes_ > kMaxNodes) fail("with its functions inlined it has more than {} nodes", kMaxNodes);
    const Origin origin = origin_of(node, parent);
    description_.has_kernels |= node.op.domain == kIngotDomain && node.op.name == "Kernel";
    description_.may_draw |= RandomSource::may_draw(node);
    if (const FunctionProto* function = find_function(model_, node.op)) {
      for (const NodeProto& inner : function->nodes) visit(inner, &origin, depth + 1);
      for (const AttributeProto& fallback : function->defaults) {
        // An attribute that is a reference may resolve to nothing, and then the function's default applies.
        const auto replaces = [&](const AttributeProto& own) {
          return own.name == fallback.name && own.reference.empty();
        };
        if (std::ranges::none_of(node.attributes, replaces)) visit(fallback, origin, depth);
      }
    } else {
      description_.nodes.push_back(origin);
      ++description_
            .operator_counts[strformat("{}{}{}", node.op.domain, node.op.domain.empty() ? "" : ".", node.op.name)];
      if (find_operator(node) == nullptr) {
        const std::string why = names_plugin(node) ? why_unresolved(node, {}) : why_unsupported(node.op);
        description_.unsupported.push_back({origin, why, open_subgraphs_ > 0});
      }
    }
    for (const AttributeProto& attribute : node.attributes) visit(attribute, origin, depth);
  }

  void visit(const AttributeProto& attribute, const Origin& origin, int depth) {
    add_weight(attribute.tensor);
    ++open_subgraphs_;
    visit(attribute.graph, &origin, depth + 1);
    --open_subgraphs_;
  }

  const ModelProto& model_;
  ModelDescription& description_;
  int64_t nodes_ = 0;
  int open_subgraphs_ = 0;
};

std::vector<DeclaredValue> describe_all(const std::vector<ValueInfoProto>& infos) {
  std::vector<DeclaredValue> values;
  values.reserve(infos.size());
  for (const ValueInfoProto& info : infos) {
    values.push_back({std::string(info.name), describe_type(info), dtype_from_number(info.data_type)});
  }
  return values;
}

}  // namespace

ModelDescription describe_model(const Model& source) {
  const ModelProto& model = source.proto();
  const Interface& interface = source.interface();
  std::vector<ValueInfoProto> outputs = model.graph.outputs;
  std::erase_if(outputs, [&](const ValueInfoProto& output) { return interface.updates.contains(output.name); });
  std::vector<ValueInfoProto> state = model.graph.inputs;
  std::erase_if(state, [&](const ValueInfoProto& input) { return !interface.state.contains(input.name); });
  ModelDescription description{.producer = strformat("{}{}{}", model.producer,
                                                     model.producer_version.empty() ? "" : " ", model.producer_version),
                               .inputs = describe_all(input_ports(source, model.graph)),
                               .outputs = describe_all(outputs),
                               .state = describe_all(state),
                               .functions = {interface.functions.begin(), interface.functions.end()},
                               .dynamic_axes = stored_axes(source)};
  for (const auto& [domain, version] : model.opsets)
    description.opsets.emplace(domain.empty() ? "ai.onnx" : domain, version);
  try {
    Survey(model, description).visit(model.graph, nullptr, 0);
  } catch (const Error& error) {
    fail("{}: {}", source.label(), error.what());
  }
  return description;
}

}  // namespace ingot::onnx
