#include "compiler/kernelgen/variant_writer.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/passes/analysis.h"
#include "compiler/passes/storage.h"

namespace ingot::kernelgen {
namespace {

using external::Formulas;
using ir::Value;

// The graph's coordinates $0, $1, ... are a contract's i0, i1, ...
Formulas formulas_of(std::span<const Expr> exprs) {
  Formulas formulas;
  for (const Expr& expr : exprs) std::ranges::replace(formulas.emplace_back(to_string(expr)), '$', 'i');
  return formulas;
}

std::string text_of(const ir::Scalar& scalar) {
  return std::visit([](auto value) { return strformat("{}", value); }, scalar);
}

class Writer {
 public:
  Writer(external::Variant ports, std::map<Value, std::string> names, const ir::Graph& graph,
         const codegen::Fusion& fusion)
      : variant_(std::move(ports)), names_(std::move(names)), graph_(graph), fusion_(fusion) {}

  void add_launch(const codegen::Candidate& kernel, Backend backend) {
    const Launch& launch = kernel.launch;
    external::LaunchSpec spec{.kernel = kernel.entry,
                              .grid = formulas_of(launch.grid),
                              .shared_bytes = std::to_string(launch.shared_bytes),
                              .cluster = launch.cluster,
                              .dependent = launch.dependent};
    while (spec.grid.size() > 1 && spec.grid.back() == "1") spec.grid.pop_back();
    if (backend == Backend::cuda) spec.block = {std::to_string(launch.threads)};
    const auto pointer = [&](const PointerArgument& one) { return memory_of(kernel.operands[one.buffer]); };
    const auto size = [](const SizeArgument& one) { return to_string(one.value); };
    const auto map = [&](const TensorMapArgument& one) {
      spec.maps.push_back({strformat("map{}", spec.maps.size()), memory_of(kernel.operands[one.buffer]),
                           to_string(one.offset), formulas_of(one.dims), formulas_of(one.strides), one});
      return spec.maps.back().name;
    };
    for (const Argument& argument : launch.arguments) {
      spec.arguments.push_back(std::visit(ir::Overloaded{pointer, size, map}, argument));
    }
    variant_.launches.push_back(std::move(spec));
  }

  external::Variant take() { return std::move(variant_); }

 private:
  std::string memory_of(const codegen::Operand& operand) {
    if (operand.role == codegen::Operand::Role::fault) return "fault";
    if (operand.role == codegen::Operand::Role::overflow) return "overflow";
    const ir::Node& node = graph_[operand.value];
    if (passes::storage_of(node).quant) fail("it has tensors of 8 bits, which kernelgen can't generate");
    const auto stored_as = [&](std::string name) {
      return spec_of(std::move(name), passes::storage_of(node).dtype, node.shape, passes::memory_order(node));
    };
    if (!fusion_.weight[operand.value]) {
      const auto [entry, is_new] = names_.emplace(operand.value, strformat("t{}", variant_.scratch.size()));
      if (is_new) variant_.scratch.push_back(stored_as(entry->second));
      return entry->second;
    }
    const auto [entry, is_new] = packed_.emplace(operand.value, strformat("packed{}", packed_.size()));
    if (is_new) {
      const std::string source = derived(operand.value);
      variant_.derived.push_back({stored_as(entry->second), "copy", {source}});
    }
    return entry->second;
  }

  std::string derived(Value value) {
    if (const auto known = names_.find(value); known != names_.end()) return known->second;
    const ir::Node& node = graph_[value];
    if (passes::is_map(node, ir::MapOp::copy)) return derived(node.operands[0]);
    external::DerivedSpec spec = can_derive(node) && !node.is<ir::Constant>() ? operation(node) : constant(value);
    spec.tensor.name = names_[value] = strformat("d{}", variant_.derived.size());
    return variant_.derived.emplace_back(std::move(spec)).tensor.name;
  }

  // A value that a contract can't derive depends on no weight, so it is written out as a constant.
  external::DerivedSpec constant(Value value) const {
    const Tensor tensor = evaluate_constant(graph_, value);
    external::DerivedSpec spec{{.shape = formulas_of(graph_[value].shape)}, "constant", {}, tensor.dtype()};
    for (int64_t i = 0; i < tensor.count(); ++i) spec.values.push_back(text_of(ir::scalar_at(tensor, i)));
    return spec;
  }

  external::DerivedSpec operation(const ir::Node& node) {
    external::DerivedSpec spec;
    for (const Value operand : node.operands) spec.operands.push_back(derived(operand));
    if (const auto* map = node.as<ir::Map>()) {
      spec.op = name_of(map->op);
      if (map->op == ir::MapOp::cast || map->op == ir::MapOp::bitcast) spec.to = node.dtype;
    } else if (const auto* reduce = node.as<ir::Reduce>()) {
      spec.op = strformat("reduce_{}", name_of(reduce->op));
      spec.axes = reduce->axes;
    } else if (const auto* concat = node.as<ir::Concat>()) {
      spec.op = "concat";
      spec.axes = {concat->axis};
    } else {
      spec.tensor.shape = formulas_of(node.shape);
    }
    if (const auto* view = node.as<ir::View>()) {
      spec.op = "view";
      spec.source = formulas_of(view->source);
      if (view->fill) spec.values = {text_of(*view->fill)};
    } else if (const auto* gather = node.as<ir::Gather>()) {
      spec.op = "gather";
      spec.source = formulas_of(gather->source);
      spec.axes = gather->axes;
    } else if (const auto* index = node.as<ir::Index>()) {
      spec.op = "index";
      spec.source = formulas_of({&index->value, 1});
    }
    return spec;
  }

  external::Variant variant_;
  std::map<Value, std::string> names_;
  std::map<Value, std::string> packed_;  // Weights as the kernels read them.
  const ir::Graph& graph_;
  const codegen::Fusion& fusion_;
};

}  // namespace

bool can_derive(const ir::Node& node) {
  return node.is<ir::Constant>() || node.is<ir::Index>() || node.is<ir::Map>() || node.is<ir::View>() ||
         node.is<ir::Concat>() || node.is<ir::Gather>() || node.is<ir::Reduce>();
}

external::TensorSpec spec_of(std::string name, DType dtype, const Shape& shape, std::vector<int> order) {
  if (std::ranges::is_sorted(order)) order.clear();
  return {.name = std::move(name), .dtype = dtype, .shape = formulas_of(shape), .order = std::move(order)};
}

external::Variant write_variant(external::Variant ports, std::map<Value, std::string> names, const ir::Graph& graph,
                                const codegen::Fusion& fusion, std::span<const codegen::Candidate> kernels,
                                Backend backend) {
  Writer writer(std::move(ports), std::move(names), graph, fusion);
  for (const codegen::Candidate& kernel : kernels) writer.add_launch(kernel, backend);
  return writer.take();
}

}  // namespace ingot::kernelgen
