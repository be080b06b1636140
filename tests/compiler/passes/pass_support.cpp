#include "compiler/passes/pass_support.h"

#include <cmath>
#include <random>

#include "base/format.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/passes/analysis.h"

namespace ingot::test {
namespace {

std::string outline_of(const ir::Graph& graph, passes::Constants& constants, ir::Value value) {
  if (constants.contains(graph, value)) return "c";
  const ir::Node& node = graph[value];
  if (const auto* input = node.as<ir::Input>()) return input->name;
  const std::string operands = join(node.operands, ", ", [&](ir::Value x) { return outline_of(graph, constants, x); });
  return node.is<ir::View>() ? operands : strformat("{}({})", to_string(node.op), operands);
}

// Floats lie in [-1, 1]. Integers are 0, 1 or 2, so that they can index any axis of three elements or more.
NamedTensors random_inputs(const ir::Graph& graph) {
  std::mt19937 random(2);
  NamedTensors inputs;
  for (const ir::Value value : graph.inputs) {
    const ir::Node& node = graph[value];
    Dims dims;
    for (const Expr& extent : node.shape) dims.push_back(evaluate(extent, passes::tuned_sizes(graph)));
    std::vector<double> values(element_count(dims));
    for (double& x : values) {
      x = is_float(node.dtype) ? static_cast<double>(random() % 2001) / 1000 - 1 : static_cast<double>(random() % 3);
    }
    inputs.push_back({node.as<ir::Input>()->name, Tensor::from_doubles(node.dtype, dims, values)});
  }
  return inputs;
}

}  // namespace

passes::Formats formats_for(std::string_view arch_spec, Precision precision) {
  const Machine without_gpu{.find_gpu = [] { return std::nullopt; }, .has_nvrtc = [](int, int) { return true; }};
  return {parse_target(arch_spec, without_gpu), precision};
}

std::string outline(const ir::Graph& graph) {
  passes::Constants constants;
  return join(graph.outputs, "; ",
              [&](const ir::Output& output) { return outline_of(graph, constants, output.value); });
}

std::string checked_outline(const ir::Graph& before, const ir::Graph& after, double tolerance) {
  verify(before);
  verify(after);
  const NamedTensors inputs = random_inputs(before);
  const NamedTensors results = interpret(after, inputs);
  for (size_t i = 0; const auto& [name, expected] : interpret(before, inputs)) {
    const auto& [got_name, got] = results.at(i++);
    EXPECT_EQ(got_name, name);
    EXPECT_EQ(got.dims(), expected.dims());
    double error = 0;
    double norm = 0;
    for (int64_t at = 0; at < std::min(got.count(), expected.count()); ++at) {
      error += std::pow(got.double_at(at) - expected.double_at(at), 2);
      norm += std::pow(expected.double_at(at), 2);
    }
    EXPECT_GT(norm, 0) << name << " is all zeros, so it would show nothing";
    EXPECT_LE(std::sqrt(error), tolerance * std::sqrt(norm)) << name << " has changed in\n" << to_string(after);
  }
  return outline(after);
}

}  // namespace ingot::test
