// The errors that kernels can report, in the model's terms.
#pragma once

#include "compiler/codegen/candidate.h"
#include "compiler/codegen/provenance.h"

namespace ingot::codegen {

class FaultDescriber {
 public:
  // The graph and the fusion must outlive this.
  FaultDescriber(const ir::Graph& graph, const Fusion& fusion, const Requirements& requirements);

  // Of an operand that is a fault word.
  Fault describe(const Operand& word) const;

 private:
  std::string overflow_of(ir::Value value) const;
  // "Relu '/relu1' (torch module act): ", or nothing.
  std::string where(const ir::Node& node) const;

  const ir::Graph& graph_;
  Provenance provenance_;
  Precision wide_;  // The fastest precision that has fp32's range.
};

}  // namespace ingot::codegen
