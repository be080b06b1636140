// Two External nodes without launches stand in for the region's neighbours: one gives its inputs, and the other takes
// its outputs. The passes then treat its edges as tensors inside an engine, not as the caller's memory.
#include "compiler/kernelgen/region.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "compiler/ir/axes.h"
#include "compiler/ir/subgraph.h"
#include "compiler/kernelgen/variant_writer.h"
#include "compiler/passes/analysis.h"
#include "compiler/pipeline.h"

namespace ingot::kernelgen {
namespace {

using ir::Value;

constexpr const char* kBefore = "before";
constexpr const char* kAfter = "after";

void check_generable(const ir::Graph& graph) {
  for (const ir::Node& node : graph.nodes) {
    if (ir::has_value(node)) continue;
    fail("{} {}, so kernelgen can't generate the region; leave that node out, or write the plugin by hand",
         node.origins.empty() ? "a node" : describe(graph.origins[node.origins[0]]),
         ir::needs_host(node) ? "needs the host between kernels" : "has a kernel of its own");
  }
  if (!graph.checks.empty()) fail("the value of an input decides a shape, so kernelgen can't generate the region");
}

Tensor synthetic(const ir::Node& node) {
  Dims dims;
  for (const Expr& extent : node.shape) dims.push_back(extent.value());
  std::vector<double> values(element_count(dims));
  for (size_t i = 0; i < values.size(); ++i) values[i] = 0.5 + static_cast<double>(i * 37 % 61) / 128;
  return Tensor::from_doubles(node.dtype, dims, values);
}

// Returns the synthetic constant that stands in for each weight. A weight gets none, and is read at run time like data,
// if a pass would write something computed from it into a kernel's source, or if a contract can't express that
// computation.
std::vector<std::optional<Tensor>> stand_ins_for(const Region& region) {
  ir::Graph graph = region.graph;
  std::vector<std::optional<Tensor>> stand_ins(graph.inputs.size());
  std::vector<std::set<size_t>> weights_behind(graph.size());
  for (size_t i = region.inputs.size(); i < graph.inputs.size(); ++i) {
    ir::Node& node = graph.nodes[graph.inputs[i]];
    if (product(node.shape) == 0) continue;
    node.op = ir::Constant{stand_ins[i].emplace(synthetic(node))};
    weights_behind[graph.inputs[i]] = {i};
  }
  passes::Constants constants;
  for (Value value = 0; value < graph.size(); ++value) {
    if (!constants.contains(graph, value)) continue;
    const ir::Node& node = graph[value];
    for (const Value x : node.operands)
      weights_behind[value].insert(weights_behind[x].begin(), weights_behind[x].end());
    if (is_float(node.dtype) && product(node.shape) != 1 && can_derive(node)) continue;
    for (const size_t weight : weights_behind[value]) stand_ins[weight].reset();
  }
  return stand_ins;
}

Edge plain_edge(int rank) { return {ir::axes_between(0, rank)}; }

ir::ExternalTensor tensor_at(const Edge& edge, const ir::Node& node, const passes::Formats& formats) {
  if (!std::ranges::is_permutation(edge.order, plain_edge(node.rank()).order)) {
    fail("[{}] is not an order of the axes of {}", join(edge.order, ","), to_string(node.shape));
  }
  ir::ExternalTensor tensor{.type = {node.dtype}, .stored = edge.rounded ? formats.narrowed(node) : node.dtype};
  for (const int axis : edge.order) tensor.type.shape.push_back(node.shape[axis]);
  return tensor;
}

Value find_neighbour(const ir::Graph& graph, std::string_view name) {
  const auto found = std::ranges::find_if(graph.nodes, [&](const ir::Node& node) {
    return node.is<ir::External>() && node.as<ir::External>()->kernel->name == name;
  });
  INGOT_CHECK(found != graph.nodes.end());
  return static_cast<Value>(found - graph.nodes.begin());
}

external::Formulas conditions_of(const ir::Graph& graph) {
  external::Formulas conditions;
  for (const Dimension& dimension : graph.dimensions) {
    conditions.push_back(strformat("{} >= {}", dimension.name, dimension.min));
    conditions.push_back(strformat("{} <= {}", dimension.name, dimension.max));
  }
  for (const Condition& condition : graph.conditions) {
    conditions.push_back(strformat("{} == {}", to_string(condition.left), to_string(condition.right)));
  }
  return conditions;
}

}  // namespace

LoweredRegion::LoweredRegion(const Region& region, passes::Formats formats) : formats_(std::move(formats)) {
  check_generable(region.graph);
  const std::vector<std::optional<Tensor>> stand_ins = stand_ins_for(region);
  for (size_t i = region.inputs.size(); i < stand_ins.size(); ++i) {
    const ir::Node& weight = region.graph[region.graph.inputs[i]];
    if (!stand_ins[i] && product(weight.shape).highest() > 1) unpacked_weights_.push_back(weight.as<ir::Input>()->name);
  }
  std::vector<bool> copied(region.outputs.size());
  while (!lower(region, stand_ins, copied)) {
  }
}

bool LoweredRegion::lower(const Region& region, const std::vector<std::optional<Tensor>>& stand_ins,
                          std::vector<bool>& copied) {
  const ir::Graph& old = region.graph;
  ir::Graph graph = ir::empty_like(old);
  ir::Builder builder(graph);
  ports_ = {.signature = region.signature, .conditions = conditions_of(old)};

  ir::ExternalKernel before{.name = kBefore, .fingerprint = kBefore};
  std::vector<Edge> edges = region.inputs;
  for (size_t i = 0; i < old.inputs.size(); ++i) {
    const ir::Node& node = old[old.inputs[i]];
    if (i == edges.size()) edges.push_back(plain_edge(node.rank()));
    const ir::ExternalTensor tensor = tensor_at(edges[i], node, formats_);
    ports_.inputs.push_back(spec_of(node.as<ir::Input>()->name, tensor.stored, node.shape, edges[i].order));
    if (!stand_ins[i]) before.tensors.push_back(tensor);
  }
  before.outputs = before.tensors.size();
  // The inputs are also passed to the second neighbour, so that an output can never turn out to be an input's own
  // memory.
  ir::ExternalKernel after{.name = kAfter, .fingerprint = kAfter, .tensors = before.tensors};
  ir::Values handed_on = ir::add_external(builder, before, {});

  ir::Values renamed(old.size());
  for (size_t i = 0, given = 0; i < old.inputs.size(); ++i) {
    renamed[old.inputs[i]] = stand_ins[i] ? builder.constant(*stand_ins[i])
                                          : builder.transpose(handed_on[given++], ir::inverse_order(edges[i].order));
  }
  for (Value value = 0; value < old.size(); ++value) {
    if (old[value].is<ir::Input>()) continue;
    renamed[value] = graph.size();
    for (Value& operand : graph.nodes.emplace_back(old[value]).operands) operand = renamed[operand];
  }

  for (size_t i = 0; i < old.outputs.size(); ++i) {
    const auto& [name, value, is_state] = old.outputs[i];
    const Edge edge = copied[i] ? plain_edge(old[value].rank()) : region.outputs[i];
    const ir::ExternalTensor tensor = tensor_at(edge, old[value], formats_);
    ports_.outputs.push_back(spec_of(name, tensor.stored, old[value].shape, edge.order));
    if (copied[i]) {
      builder.output(name, renamed[value]);
    } else {
      after.tensors.push_back(tensor);
      handed_on.push_back(builder.transpose(renamed[value], edge.order));
    }
  }
  after.operands = after.tensors.size();
  after.outputs = 1;
  after.tensors.emplace_back();
  builder.output(kAfter, ir::add_external(builder, after, handed_on)[0]);

  graph_ = run_passes(std::move(graph), formats_);
  fusion_ = codegen::fuse(graph_);
  verify(graph_, fusion_);

  names_.clear();
  Value result = find_neighbour(graph_, kBefore);
  for (size_t i = 0; i < stand_ins.size(); ++i) {
    if (!stand_ins[i]) names_[++result] = ports_.inputs[i].name;
    for (Value value = 0; stand_ins[i] && value < graph_.size(); ++value) {
      const auto* constant = graph_[value].as<ir::Constant>();
      if (constant != nullptr && constant->value.bytes().data() == stand_ins[i]->bytes().data())
        names_[value] = ports_.inputs[i].name;
    }
  }
  const ir::Values& taken = graph_[find_neighbour(graph_, kAfter)].operands;
  for (size_t i = 0, next_taken = before.outputs, next_copy = 0; i < copied.size(); ++i) {
    const Value value = copied[i] ? graph_.outputs[next_copy++].value : taken[next_taken++];
    const Value memory = passes::look_through_views(graph_, value).value;
    const bool whole = !fusion_.weight[memory] && product(graph_[memory].shape) == product(graph_[value].shape);
    if (whole && names_.emplace(memory, ports_.outputs[i].name).second) continue;
    INGOT_CHECK(!copied[i]);
    copied[i] = true;
    return false;
  }
  return true;
}

std::vector<tuning::Choices> LoweredRegion::choices(size_t most) const {
  std::vector<tuning::Choices> all;
  for (const codegen::Group& group : fusion_.groups) {
    const ir::Node& anchor = graph_[group.anchor()];
    if (anchor.is<ir::External>() || product(anchor.shape) == 0) continue;
    std::ranges::move(codegen::generate_launches({graph_, fusion_, group, formats_}, most), std::back_inserter(all));
  }
  return all;
}

external::Variant LoweredRegion::variant(std::span<const codegen::Candidate> kernels) const {
  return write_variant(ports_, names_, graph_, fusion_, kernels, formats_.target.backend);
}

}  // namespace ingot::kernelgen
