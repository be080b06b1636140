// What the tests of the passes share. A test spells a graph as text, runs one pass, and compares the result's outline.
#pragma once

#include <string>
#include <string_view>

#include "compiler/passes/passes.h"
#include "support/errors.h"
#include "support/ir_text.h"

namespace ingot::test {

// The formats of a target such as "sm90" or "cpu", whether or not this machine has it.
passes::Formats formats_for(std::string_view arch_spec, Precision precision = Precision::fp16);

// The outputs as nested calls, such as "add(conv 3x3(x, c), c)". Views are left out, and anything that the compiler
// can compute is "c".
std::string outline(const ir::Graph& graph);

// Verifies `after`, and expects the interpreter to give its outputs within a relative error of those of `before`.
// Returns the outline of `after`.
std::string checked_outline(const ir::Graph& before, const ir::Graph& after, double tolerance = 1e-5);

// Parses a graph, and does the same for what a pass makes of it.
template <class Pass, class... Arguments>
std::string after(Pass pass, std::string_view text, const Arguments&... arguments) {
  const ir::Graph graph = parse_graph(text);
  return checked_outline(graph, pass(graph, arguments...));
}

}  // namespace ingot::test
