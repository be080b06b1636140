#include "compiler/stored_tensors.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "compiler/codegen/assemble.h"
#include "compiler/passes/analysis.h"
#include "compiler/passes/rewrite.h"

namespace ingot {
namespace {

using ir::MapOp;
using ir::Value;

int buffer_in(const Argument& argument) {
  if (const auto* pointer = std::get_if<PointerArgument>(&argument)) return pointer->buffer;
  if (const auto* map = std::get_if<TensorMapArgument>(&argument)) return map->buffer;
  return -1;
}

bool is_product(const ir::Node& node) { return node.is<ir::Gemm>() || node.is<ir::Attention>(); }

class Describer {
 public:
  explicit Describer(const codegen::CompiledPiece& piece)
      : graph_(piece.piece.graph), users_(passes::find_users(graph_)), anchors_(graph_.size(), -1) {
    for (const codegen::Group& group : piece.fusion.groups) {
      for (const codegen::Member& member : group.members) anchors_[member.value] = group.anchor();
    }
  }

  StoredTensor describe(Value value) const {
    const ir::Node& node = graph_[value];
    StoredTensor tensor{.dtype = node.dtype,
                        .stored = node.storage->dtype,
                        .count = product(node.shape),
                        .feeds_softmax = feeds_softmax(value),
                        .users = node.origins};
    Value source = value;
    while (graph_[source].is<ir::View>() || passes::is_map(graph_[source], MapOp::copy)) {
      source = graph_[source].operands[0];
    }
    tensor.sources = graph_[source].origins;
    const auto involve = [&](Value other) {
      tensor.users = passes::merge_origins(tensor.users, graph_[other].origins);
    };
    if (anchors_[value] >= 0 && is_product(graph_[anchors_[value]])) involve(anchors_[value]);
    for (const Value reader : readers_of(value)) {
      if (reader != passes::kOutside && (is_product(graph_[reader]) || graph_[reader].is<ir::Gather>()))
        involve(reader);
    }
    return tensor;
  }

 private:
  // Through views.
  std::vector<Value> readers_of(Value value) const {
    std::vector<Value> readers = users_[value];
    for (size_t i = 0; i < readers.size();) {
      const Value reader = readers[i];
      if (reader == passes::kOutside || !graph_[reader].is<ir::View>()) {
        ++i;
        continue;
      }
      readers.erase(readers.begin() + static_cast<ptrdiff_t>(i));
      readers.insert(readers.end(), users_[reader].begin(), users_[reader].end());
    }
    return readers;
  }

  // Whether it is read as exp(x - max(x)), and in no other way.
  bool feeds_softmax(Value value) const {
    const auto is = [&](Value x, MapOp op) { return x != passes::kOutside && passes::is_map(graph_[x], op); };
    const auto takes_maximum = [&](Value x) {
      const auto* reduce = x != passes::kOutside ? graph_[x].as<ir::Reduce>() : nullptr;
      return reduce != nullptr && reduce->op == ir::ReduceOp::max;
    };
    const auto shifts = [&](Value x) {
      return is(x, MapOp::sub) && std::ranges::all_of(users_[x], [&](Value user) { return is(user, MapOp::exp); });
    };
    const std::vector<Value> readers = readers_of(value);
    return readers.size() == 2 && std::ranges::any_of(readers, takes_maximum) && std::ranges::any_of(readers, shifts);
  }

  const ir::Graph& graph_;
  std::vector<std::vector<Value>> users_;
  std::vector<Value> anchors_;  // Of each value's group; -1 if it is in none.
};

}  // namespace

std::vector<StoredTensor> find_stored_tensors(const Plan& plan, std::span<const codegen::CompiledPiece> pieces) {
  std::vector<StoredTensor> tensors;
  int launch = 0;
  for (const codegen::CompiledPiece& piece : pieces) {
    const Describer describer(piece);
    std::set<Value> seen;
    for (const codegen::CompiledKernel& kernel : piece.kernels) {
      // The plan's launch is the candidate's, with buffers in place of operands.
      const std::vector<Argument>& own = kernel.candidate.launch.arguments;
      INGOT_CHECK(plan.launches.at(launch).label == kernel.candidate.launch.label);
      for (size_t i = 0; i < own.size(); ++i) {
        if (buffer_in(own[i]) < 0) continue;
        const auto [value, role] = kernel.candidate.operands[buffer_in(own[i])];
        const bool weight = role == codegen::Operand::Role::read && piece.fusion.weight[value];
        // There is no telling which of an External's launches writes a result, or how much of its scratch memory.
        if (!weight && (role != codegen::Operand::Role::written || kernel.candidate.is_external())) continue;
        if (!is_float(piece.piece.graph[value].dtype) || !seen.insert(value).second) continue;
        StoredTensor& tensor = tensors.emplace_back(describer.describe(value));
        tensor.buffer = buffer_in(plan.launches[launch].arguments[i]);
        tensor.launch = launch;
        tensor.sources = piece.piece.in_model(std::move(tensor.sources));
        tensor.users = piece.piece.in_model(std::move(tensor.users));
        tensor.weight = weight;
      }
      ++launch;
    }
  }
  return tensors;
}

}  // namespace ingot
