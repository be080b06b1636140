#include "compiler/onnx/operators.h"

#include <algorithm>
#include <map>

#include "compiler/onnx/external_nodes.h"

namespace ingot::onnx {
namespace {

std::map<std::string_view, Operator> all_operators() {
  std::map<std::string_view, Operator> table;
  for (const auto family :
       {activation_operators, attention_operators,     control_operators,  convolution_operators,  creation_operators,
        detection_operators,  elementwise_operators,   indexing_operators, layout_operators,       loss_operators,
        matrix_operators,     normalization_operators, pooling_operators,  quantization_operators, random_operators,
        recurrent_operators,  reduction_operators,     resize_operators,   sampling_operators,     scatter_operators,
        selection_operators,  sequence_operators,      signal_operators}) {
    for (const Operator& entry : family()) {
      const bool is_new = table.emplace(entry.name, entry).second;
      INGOT_CHECK(is_new);
    }
  }
  return table;
}

Operators own_operators() {
  Operators own = sparse_operators();
  own.push_back({"Kernel", inline_kernel});
  return own;
}

}  // namespace

const Operator* find_operator(const OperatorName& op) {
  static const std::map<std::string_view, Operator> table = all_operators();
  static const Operators own = own_operators();
  if (op.domain == kIngotDomain) {
    const auto found = std::ranges::find(own, op.name, &Operator::name);
    return found != own.end() ? &*found : nullptr;
  }
  const auto found = table.find(op.name);
  return op.domain.empty() && found != table.end() ? &found->second : nullptr;
}

std::string why_unsupported(const OperatorName& op) {
  if (!op.domain.empty()) return strformat("operators of the domain '{}' are not supported", op.domain);
  return "this operator is not supported";
}

}  // namespace ingot::onnx
