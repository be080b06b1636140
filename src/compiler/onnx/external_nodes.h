// Nodes whose kernels come from outside Ingot: ingot::Kernel, which carries its own, and those of plugins.
#pragma once

#include "compiler/external/contract.h"
#include "compiler/onnx/call.h"

namespace ingot::onnx {

constexpr std::string_view kIngotDomain = "ingot";

Items inline_kernel(Call& call);

// Whether its attributes say that it is a plugin's, even if it has the name of a standard operator.
bool names_plugin(const NodeProto& node);
// Whether it puts that plugin in a namespace other than the empty one.
bool names_namespace(const NodeProto& node);

// Null if none has the node's namespace, name and version.
const external::Plugin* find_plugin(const NodeProto& node, std::span<const external::Plugin> plugins);
// What the node wants, and what is on offer.
std::string why_unresolved(const NodeProto& node, std::span<const external::Plugin> plugins);

Items call_plugin(Call& call, const NodeProto& node, const external::Plugin& plugin);

}  // namespace ingot::onnx
