// What a model's metadata says of its functions and its state. docs/state.md describes the entries.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "compiler/onnx/proto.h"

namespace ingot::onnx {

struct Interface {
  // Empty if the model has just one. Otherwise each port's name is "FUNCTION/PORT".
  std::vector<std::string_view> functions;
  std::set<std::string_view> state;                      // The inputs that are state.
  std::map<std::string_view, std::string_view> updates;  // For each output that is a next value, its state.
};

// Throws an Error that gives the cause but not the file.
Interface read_interface(const ModelProto& model);

// "FUNCTION/", or nothing for a model's only function, which has no name.
std::string prefix_of(std::string_view function);

// The nodes, initializers and state that one of several functions needs, with its ports.
GraphProto graph_of(const ModelProto& model, const Interface& interface, std::string_view function);

// The names of the graph's next values of state, and of the tensors that Identity nodes hand on to them.
std::set<std::string_view> find_next_values(const GraphProto& graph, const Interface& interface);

// The keys and values of the metadata that say what these options of the form INPUT=OUTPUT do. Each `*` in INPUT
// matches any text, for which the next `*` in OUTPUT then stands.
std::vector<std::pair<std::string, std::string>> state_metadata(const GraphProto& graph,
                                                                const std::vector<std::string>& pairs);

}  // namespace ingot::onnx
