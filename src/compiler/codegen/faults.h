// Describes the run-time errors that kernels can raise, in the model's terms.
#pragma once

#include "compiler/codegen/candidate.h"
#include "compiler/codegen/provenance.h"

namespace ingot::codegen {

class FaultDescriber {
 public:
  // The graph and the fusion must outlive this.
  FaultDescriber(const ir::Graph& graph, const Fusion& fusion, const Requirements& requirements);

  // The operand must be one of the words that a kernel writes to raise an error.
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
