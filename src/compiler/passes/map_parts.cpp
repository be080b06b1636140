#include "compiler/passes/map_parts.h"

#include <map>
#include <vector>

#include "compiler/passes/analysis.h"

namespace ingot::passes {
namespace {

using ir::Value;

// A longer nest is a list that grew by one operand at a time, and what lies deeper in it takes the function as a whole.
constexpr int kMostDepth = 8;

class PartMapper {
 public:
  PartMapper(ir::Builder& b, const std::function<Value(Value)>& function) : b_(b), function_(function) {}

  Value map(Value x, int depth) {
    if (const auto known = mapped_.find(x); known != mapped_.end()) return known->second;
    std::vector<ir::Node> nodes{b_.graph()[x]};
    while (only_rearranges(nodes.back())) nodes.push_back(b_.graph()[nodes.back().operands[0]]);
    if (!nodes.back().is<ir::Concat>() || depth == kMostDepth) return mapped_[x] = function_(x);
    ir::Values operands = nodes.back().operands;
    for (Value& operand : operands) operand = map(operand, depth + 1);
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      operands = {b_.add_node(node->op, operands, b_.dtype(operands[0]), node->shape)};
    }
    return mapped_[x] = operands[0];
  }

 private:
  // Any other view might leave out elements, which the function must not see, since it may check them.
  bool only_rearranges(const ir::Node& node) const {
    return node.is<ir::View>() && invert_view(b_.graph(), node, ir::coordinates(b_.shape(node.operands[0])));
  }

  ir::Builder& b_;
  const std::function<Value(Value)>& function_;
  std::map<Value, Value> mapped_;
};

}  // namespace

Value map_parts(ir::Builder& b, Value x, const std::function<Value(Value)>& function) {
  return PartMapper(b, function).map(x, 0);
}

}  // namespace ingot::passes
