#include "compiler/passes/state_types.h"

#include "compiler/passes/operand_needs.h"

namespace ingot::passes {

void StateTypes::add(const ir::Graph& graph, const Formats& formats) {
  std::vector<Demand*> behind;  // For each value, the state tensor that it is a version of, or some elements of one.
  for (const ir::Node& node : graph.nodes) {
    Demand* own = nullptr;
    if (ir::is_state_input(node))
      own = &demands_.try_emplace(node.as<ir::Input>()->name, Demand{node.dtype}).first->second;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      Demand* demand = behind[node.operands[i]];
      if (demand == nullptr) continue;
      const bool selects = node.is<ir::View>() || (node.is<ir::Gather>() && i == ir::Gather::kData);
      if (selects || (node.is<ir::Update>() && i == ir::Update::kData)) {
        own = demand;
        if (node.is<ir::Update>()) demand->ask(formats.narrowed(node));
        continue;
      }
      const std::optional<OperandNeeds> needs = needs_of(graph, node, i, formats);
      demand->ask(needs && is_float(needs->dtype) && ir::is_contraction(node) ? needs->dtype : demand->own);
      demand->is_read = true;
    }
    behind.push_back(own);
  }
  for (const ir::Output& output : graph.outputs) {
    if (Demand* demand = behind[output.value]; demand != nullptr && !output.state) demand->ask(demand->own);
  }
}

std::map<std::string, DType> StateTypes::narrow() const {
  std::map<std::string, DType> types;
  for (const auto& [name, demand] : demands_) {
    const DType dtype = demand.agreed.value_or(demand.own);
    if (!keep_all_ && demand.is_read && size_of(dtype) < size_of(demand.own)) types.emplace(name, dtype);
  }
  return types;
}

}  // namespace ingot::passes
