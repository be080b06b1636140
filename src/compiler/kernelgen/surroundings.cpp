#include "compiler/kernelgen/surroundings.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <set>
#include <utility>

#include "compiler/codegen/fusion.h"
#include "compiler/ir/axes.h"
#include "compiler/partition.h"
#include "compiler/passes/analysis.h"
#include "compiler/pipeline.h"
#include "compiler/toolchain/arch_spec.h"

namespace ingot::kernelgen {
namespace {

// A model is prepared before its target is known. Edges differ little between targets, and cost most on a GPU.
constexpr const char* kTypicalTarget = "sm90";

Partition lower(const ir::Graph& graph, const passes::Formats& formats) {
  Partition parts = partition(graph, formats.target.backend);
  for (Piece& piece : parts.pieces) piece.graph = run_passes(std::move(piece.graph), formats);
  return parts;
}

// An output is a copy into the caller's memory, so it is the operand that shows how the engine holds the tensor.
Edge edge_behind(const ir::Graph& graph, ir::Value output) {
  const ir::Node& node = graph[passes::is_map(graph[output], ir::MapOp::copy) ? graph[output].operands[0] : output];
  Edge edge{ir::axes_between(0, node.rank())};
  if (!node.storage) return edge;
  std::ranges::stable_sort(edge.order, std::greater(), [&](int axis) { return node.storage->strides[axis].highest(); });
  edge.rounded = size_of(node.storage->dtype) < size_of(node.dtype);
  return edge;
}

// The tensors become outputs, since the passes may not fold those away, just as they may not a plugin's operands.
std::map<std::string, Edge> find_edges(ir::Graph graph, const std::vector<std::string>& tensors,
                                       const passes::Formats& formats) {
  std::set<std::string> wanted(tensors.begin(), tensors.end());
  for (const ir::Output& output : graph.outputs) wanted.erase(output.name);
  const int64_t first = std::ssize(graph.outputs);
  for (const ir::Output& tensor : graph.tensors) {
    if (wanted.erase(tensor.name) > 0) graph.outputs.push_back(tensor);
  }
  std::map<std::string, Edge> edges;
  const Partition parts = lower(graph, formats);
  for (const Piece& piece : parts.pieces) {
    for (size_t i = 0; i < piece.outputs.size(); ++i) {
      const Buffer& buffer = parts.outline.buffers[piece.outputs[i]];
      if (buffer.space != Space::output || buffer.offset < first) continue;
      edges[graph.outputs[buffer.offset].name] = edge_behind(piece.graph, piece.graph.outputs[i].value);
    }
  }
  return edges;
}

std::vector<std::vector<std::string>> find_kernels(const ir::Graph& graph, const passes::Formats& formats) {
  std::set<int> computing;
  for (const ir::Node& node : graph.nodes) {
    if (!node.is<ir::View>() && !node.operands.empty()) computing.insert(node.origins.begin(), node.origins.end());
  }
  std::vector<std::vector<std::string>> kernels;
  const Partition parts = lower(graph, formats);
  for (const Piece& piece : parts.pieces) {
    const codegen::Fusion fusion = codegen::fuse(piece.graph);
    for (const codegen::Group& group : fusion.groups) {
      std::vector<std::string>& nodes = kernels.emplace_back();
      for (const int origin : piece.in_model(origins_of(piece.graph, fusion, group))) {
        if (computing.contains(origin)) nodes.push_back(graph.origins[origin].node);
      }
    }
  }
  return kernels;
}

}  // namespace

Surroundings find_surroundings(const ir::Graph& graph, const std::vector<std::string>& tensors) {
  const passes::Formats formats{parse_target(kTypicalTarget), Precision::fp16};
  return {find_edges(graph, tensors, formats), find_kernels(graph, formats)};
}

}  // namespace ingot::kernelgen
