// The field numbers are those of onnx.proto. As in any protobuf reader, a field of an unknown number is skipped.
#include "compiler/onnx/proto.h"

#include <algorithm>
#include <limits>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"
#include "base/file_kind.h"
#include "base/limits.h"

namespace ingot::onnx {
namespace {

using protozero::pbf_wire_type;

// Limits how many messages of one kind a file may have. A message of two bytes becomes a struct of hundreds, so the
// file's size doesn't bound the memory that it takes.
struct Tally {
  std::string_view noun;
  int64_t limit = 0;
  int64_t count = 0;
};
struct Tallies {
  Tally nodes{"nodes", kMaxNodes};
  Tally attributes{"attributes", 8 * kMaxNodes};
  Tally declarations{"initializers, inputs, outputs and functions", 4 * kMaxNodes};
  Tally texts{"names and properties in its lists", 32 * kMaxNodes};
};

// One message, field by field. protozero only asserts on a field's wire type, so this checks it.
class Fields {
 public:
  Fields(std::string_view bytes, Tallies& tallies) : reader_(bytes.data(), bytes.size()), tallies_(&tallies) {}

  bool next() { return reader_.next(); }
  uint32_t number() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  int64_t integer() { return expect(pbf_wire_type::varint).get_int64(); }
  double real() { return expect(pbf_wire_type::fixed32).get_float(); }
  std::string_view bytes() {
    const protozero::data_view view = expect(pbf_wire_type::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  Fields message() { return {bytes(), *tallies_}; }
  Fields message(Tally Tallies::*kind) { return {bytes(kind), *tallies_}; }
  std::string_view bytes(Tally Tallies::*kind) {
    Tally& tally = tallies_->*kind;
    if (++tally.count > tally.limit) fail("it has more than {} {}", tally.limit, tally.noun);
    return bytes();
  }

  // A writer may pack a repeated field or not.
  void append_integers(std::vector<int64_t>& values) {
    if (!is_packed()) return values.push_back(integer());
    for (const int64_t value : reader_.get_packed_int64()) values.push_back(value);
  }
  void append_floats(std::vector<double>& values) {
    if (!is_packed()) return values.push_back(real());
    for (const float value : reader_.get_packed_float()) values.push_back(value);
  }
  void append_doubles(std::vector<double>& values) {
    if (!is_packed()) return values.push_back(expect(pbf_wire_type::fixed64).get_double());
    for (const double value : reader_.get_packed_double()) values.push_back(value);
  }

 private:
  bool is_packed() const { return reader_.wire_type() == pbf_wire_type::length_delimited; }

  protozero::pbf_reader& expect(pbf_wire_type type) {
    if (reader_.wire_type() != type) fail("not an ONNX model: field {} of a message has the wrong type", number());
    return reader_;
  }

  protozero::pbf_reader reader_;
  Tallies* tallies_;
};

std::string_view domain_of(std::string_view spelling) { return spelling == "ai.onnx" ? "" : spelling; }

Property parse_property(Fields fields) {
  Property property;
  while (fields.next()) {
    switch (fields.number()) {
      case 1: property.key = fields.bytes(); break;
      case 2: property.value = fields.bytes(); break;
      default: fields.skip();
    }
  }
  return property;
}

std::pair<std::string_view, int64_t> parse_opset(Fields fields, std::optional<int64_t>& standard_opset) {
  std::string_view domain;
  int64_t version = 0;
  while (fields.next()) {
    switch (fields.number()) {
      case 1: domain = domain_of(fields.bytes()); break;
      case 2: version = fields.integer(); break;
      default: fields.skip();
    }
  }
  if (domain.empty()) standard_opset = version;
  return {domain, version};
}

TensorProto parse_tensor(Fields fields) {
  TensorProto tensor;
  while (fields.next()) {
    switch (fields.number()) {
      case 1: fields.append_integers(tensor.dims); break;
      case 2: tensor.data_type = fields.integer(); break;
      case 4: fields.append_floats(tensor.reals); break;
      case 5:
      case 7:
      case 11: fields.append_integers(tensor.integers); break;
      case 8: tensor.name = fields.bytes(); break;
      case 9: tensor.raw_data = fields.bytes(); break;
      case 10: fields.append_doubles(tensor.reals); break;
      case 13: tensor.external_data.push_back(parse_property(fields.message(&Tallies::texts))); break;
      case 14: tensor.is_external = fields.integer() == 1; break;
      default: fields.skip();
    }
  }
  if (tensor.dims.size() > kMaxAxes) fail("the tensor '{}' has more than {} axes", tensor.name, kMaxAxes);
  return tensor;
}

ValueInfoProto::Axis parse_axis(Fields fields) {
  ValueInfoProto::Axis axis;
  while (fields.next()) {
    switch (fields.number()) {
      case 1: axis.size = fields.integer(); break;
      case 2: axis.symbol = fields.bytes(); break;
      default: fields.skip();
    }
  }
  // Converters write these for a size that they don't know, so they don't make two axes equal as a name does.
  if (axis.symbol == "?" || axis.symbol == "None" || axis.symbol == "-1") axis.symbol = {};
  return axis;
}

// Visits the messages in field 1, for a message whose other fields do not matter.
template <class Visit>
void for_each_first_field(Fields fields, Visit visit) {
  while (fields.next()) {
    if (fields.number() == 1) {
      visit(fields.message());
    } else {
      fields.skip();
    }
  }
}

void parse_tensor_type(Fields fields, ValueInfoProto& info) {
  info.is_tensor = true;
  while (fields.next()) {
    switch (fields.number()) {
      case 1: info.data_type = fields.integer(); break;
      case 2:
        info.shape.emplace();
        for_each_first_field(fields.message(), [&](const Fields& axis) {
          if (info.shape->size() == kMaxAxes) fail("'{}' has more than {} axes", info.name, kMaxAxes);
          info.shape->push_back(parse_axis(axis));
        });
        break;
      default: fields.skip();
    }
  }
}

ValueInfoProto parse_value_info(Fields fields) {
  ValueInfoProto info;
  while (fields.next()) {
    switch (fields.number()) {
      case 1: info.name = fields.bytes(); break;
      case 2: for_each_first_field(fields.message(), [&](const Fields& type) { parse_tensor_type(type, info); }); break;
      default: fields.skip();
    }
  }
  return info;
}

GraphProto parse_graph(Fields fields, int depth);

AttributeProto parse_attribute(Fields fields, int depth) {
  using Type = AttributeProto::Type;
  AttributeProto attribute;
  while (fields.next()) {
    switch (fields.number()) {
      case 1: attribute.name = fields.bytes(); break;
      case 2: attribute.real = fields.real(); break;
      case 3: attribute.integer = fields.integer(); break;
      case 4: attribute.text = fields.bytes(); break;
      case 5: attribute.tensor = parse_tensor(fields.message()); break;
      case 6: attribute.graph = parse_graph(fields.message(), depth + 1); break;
      case 7: fields.append_floats(attribute.reals); break;
      case 8: fields.append_integers(attribute.integers); break;
      case 9: attribute.texts.push_back(fields.bytes(&Tallies::texts)); break;
      case 20: {
        const int64_t type = fields.integer();
        if (type > 0 && type <= static_cast<int64_t>(Type::texts)) attribute.type = static_cast<Type>(type);
        break;
      }
      case 21: attribute.reference = fields.bytes(); break;
      default: fields.skip();
    }
  }
  return attribute;
}

NodeProto parse_node(Fields fields, int depth) {
  NodeProto node;
  while (fields.next()) {
    switch (fields.number()) {
      case 1: node.inputs.push_back(fields.bytes(&Tallies::texts)); break;
      case 2: node.outputs.push_back(fields.bytes(&Tallies::texts)); break;
      case 3: node.name = fields.bytes(); break;
      case 4: node.op.name = fields.bytes(); break;
      case 5: node.attributes.push_back(parse_attribute(fields.message(&Tallies::attributes), depth)); break;
      case 7: node.op.domain = domain_of(fields.bytes()); break;
      case 8: node.op.overload = fields.bytes(); break;
      case 9: node.metadata.push_back(parse_property(fields.message(&Tallies::texts))); break;
      default: fields.skip();
    }
  }
  return node;
}

GraphProto parse_graph(Fields fields, int depth) {
  if (depth > kMaxNesting) fail("subgraphs are nested more than {} deep", kMaxNesting);
  GraphProto graph;
  while (fields.next()) {
    switch (fields.number()) {
      case 1: graph.nodes.push_back(parse_node(fields.message(&Tallies::nodes), depth)); break;
      case 5: graph.initializers.push_back(parse_tensor(fields.message(&Tallies::declarations))); break;
      case 11: graph.inputs.push_back(parse_value_info(fields.message(&Tallies::declarations))); break;
      case 12: graph.outputs.push_back(parse_value_info(fields.message(&Tallies::declarations))); break;
      case 15: fail("sparse initializers are not supported");
      default: fields.skip();
    }
  }
  return graph;
}

FunctionProto parse_function(Fields fields) {
  FunctionProto function;
  while (fields.next()) {
    switch (fields.number()) {
      case 1: function.op.name = fields.bytes(); break;
      case 4: function.inputs.push_back(fields.bytes(&Tallies::texts)); break;
      case 5: function.outputs.push_back(fields.bytes(&Tallies::texts)); break;
      case 6: function.attributes.push_back(fields.bytes(&Tallies::texts)); break;
      case 7: function.nodes.push_back(parse_node(fields.message(&Tallies::nodes), 0)); break;
      case 9: parse_opset(fields.message(), function.opset); break;
      case 10: function.op.domain = domain_of(fields.bytes()); break;
      case 11: function.defaults.push_back(parse_attribute(fields.message(&Tallies::attributes), 0)); break;
      case 13: function.op.overload = fields.bytes(); break;
      default: fields.skip();
    }
  }
  return function;
}

ModelProto parse_model(Fields fields) {
  ModelProto model;
  bool has_graph = false;
  while (fields.next()) {
    switch (fields.number()) {
      case 2: model.producer = fields.bytes(); break;
      case 3: model.producer_version = fields.bytes(); break;
      case 7:
        model.graph = parse_graph(fields.message(), 0);
        has_graph = true;
        break;
      case 8: model.opsets.insert(parse_opset(fields.message(&Tallies::texts), model.opset)); break;
      case 14: model.metadata.push_back(parse_property(fields.message(&Tallies::texts))); break;
      case 25: model.functions.push_back(parse_function(fields.message(&Tallies::declarations))); break;
      default: fields.skip();
    }
  }
  if (!has_graph) fail("not an ONNX model: it has no graph");
  return model;
}

}  // namespace

std::optional<std::string_view> find_property(const std::vector<Property>& properties, std::string_view key) {
  for (const Property& property : properties) {
    if (property.key == key) return property.value;
  }
  return std::nullopt;
}

const FunctionProto* find_function(const ModelProto& model, const OperatorName& op) {
  const auto found = std::ranges::find(model.functions, op, &FunctionProto::op);
  return found == model.functions.end() ? nullptr : &*found;
}

ModelProto parse_model(std::string_view bytes) {
  // A model starts with the field of its IR version. The bytes after that may happen to look like another format's
  // signature, such as tar's.
  if (!bytes.starts_with('\x08') && !guess_file_kind(bytes).empty()) fail("not an ONNX model{}", kind_clause(bytes));
  if (bytes.size() > std::numeric_limits<int32_t>::max()) {
    fail("an ONNX file holds at most 2 GiB; save the model with external data");
  }
  try {
    Tallies tallies;
    return parse_model(Fields(bytes, tallies));
  } catch (const protozero::end_of_buffer_exception&) {
    fail("the file is truncated, or is not an ONNX model: a field reaches past the end of its message");
  } catch (const protozero::exception& error) {
    fail("not an ONNX model: it is not valid protobuf ({})", error.what());
  }
}

}  // namespace ingot::onnx
