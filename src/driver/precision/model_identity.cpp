#include "driver/precision/model_identity.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/hash.h"
#include "compiler/api/compile.h"

namespace ingot {
namespace {

using ir::Value;

// Returns the node's tensor if it is a constant that holds weights, and otherwise null. Single numbers, uniform tensors
// and wide integers don't count, because exporters keep sizes in them.
const Tensor* weights_in(const ir::Node& node) {
  const auto* constant = node.as<ir::Constant>();
  if (constant == nullptr || constant->value.count() < 2) return nullptr;
  const Tensor& tensor = constant->value;
  if (!is_float(tensor.dtype()) && tensor.dtype() != DType::i8 && tensor.dtype() != DType::u8) return nullptr;
  const std::string_view bytes = tensor.bytes().text();
  const size_t width = size_of(tensor.dtype());
  return bytes.substr(width) == bytes.substr(0, bytes.size() - width) ? nullptr : &tensor;
}

// The order of the elements plays no part, since one exporter stores a matrix transposed and another doesn't.
uint64_t hash_of(const Tensor& tensor) {
  const std::string_view bytes = tensor.bytes().text();
  const size_t width = size_of(tensor.dtype());
  uint64_t sum = 0;
  for (size_t start = 0; start < bytes.size(); start += width) sum += checksum(bytes.substr(start, width));
  return sum;
}

// The weights from which a constant operand is computed.
std::set<Value> weights_behind(const ir::Graph& graph, Value operand) {
  std::set<Value> seen{operand};
  std::set<Value> found;
  for (ir::Values pending{operand}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (weights_in(graph[value]) != nullptr) found.insert(value);
    for (const Value next : graph[value].operands) {
      if (seen.insert(next).second) pending.push_back(next);
    }
  }
  return found;
}

// Returns the value's name, or that of the nearest tensor that it is a view of. It is empty if none has a name.
std::string nearest_name(const ir::Graph& graph, const std::map<Value, std::string>& names, Value value) {
  while (!names.contains(value) && graph[value].is<ir::View>()) value = graph[value].operands[0];
  return names.contains(value) ? names.at(value) : "";
}

// Whether a constant is shaped like a bias, a norm's parameter or an embedding. Other constants, such as masks, may
// change with the input's sizes, so they can't identify the model.
bool is_parameter(const Tensor& tensor, const std::set<int64_t>& channels) {
  Dims dims = tensor.dims();
  std::erase(dims, 1);
  const bool is_table = tensor.dims().size() == 2 && dims.size() == 2;
  return (dims.size() == 1 || is_table) && channels.contains(dims.back());
}

}  // namespace

ModelIdentity identity_of(const ir::Graph& graph) {
  std::map<Value, std::string> names;
  for (const auto& [name, value, is_state] : graph.tensors) names.emplace(value, name);
  std::map<Value, uint64_t> hashes;
  const auto hashes_of = [&](const std::set<Value>& weights) {
    std::set<uint64_t> distinct;
    for (const Value value : weights) {
      if (!hashes.contains(value)) hashes[value] = hash_of(*weights_in(graph[value]));
      distinct.insert(hashes[value]);
    }
    return join(distinct, " ") + "\n";
  };

  ModelIdentity identity;
  std::string text;
  std::set<int64_t> channels;
  int number = 0;
  for (const Value product : find_weighted_layers(graph)) {
    const ir::Values& operands = graph[product].operands;
    const std::set<Value> weights = weights_behind(graph, operands[1]);
    text += hashes_of(weights);
    for (const Value value : weights)
      channels.insert(weights_in(graph[value])->dims().begin(), weights_in(graph[value])->dims().end());
    if (std::string name = nearest_name(graph, names, operands[0]); !name.empty())
      identity.layers[number] = std::move(name);
    ++number;
  }
  std::set<Value> others;
  for (Value value = 0; value < graph.size(); ++value) {
    const Tensor* tensor = weights_in(graph[value]);
    if (tensor != nullptr && is_parameter(*tensor, channels)) others.insert(value);
  }
  std::erase_if(others, [&](Value value) { return hashes.contains(value); });
  identity.weights = content_hash(text + hashes_of(others));
  return identity;
}

}  // namespace ingot
