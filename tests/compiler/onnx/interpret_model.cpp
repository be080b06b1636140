// Imports an ONNX model and interprets it, so that the importer can be tested apart from the code generator.
//
//   ingot_interpret_model MODEL.onnx INPUTS.npz OUTPUTS.npz [AXIS=MIN..MAX:INPUT]...
//
// It prints the graph. A refusal exits with status 1.
#include <iostream>
#include <string>
#include <vector>

#include "base/npz.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/onnx/import.h"
#include "ingot/error.h"

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 3) {
    std::cerr << "usage: ingot_interpret_model MODEL.onnx INPUTS.npz OUTPUTS.npz [AXIS=MIN..MAX:INPUT]...\n";
    return 2;
  }
  try {
    std::vector<ingot::onnx::DynamicAxis> axes;
    for (size_t i = 3; i < arguments.size(); ++i) axes.push_back(ingot::onnx::parse_dynamic_axes(arguments[i]).at(0));
    ingot::NamedTensors inputs = ingot::read_npz(arguments[1]);
    ingot::Reporter silent;
    ingot::ir::Graph graph =
        ingot::onnx::import_model(ingot::onnx::Model::open(arguments[0]), inputs, arguments[1], silent, axes);
    std::cout << to_string(graph);
    for (const auto& [name, dtype, dims, initial] : graph.state) {
      inputs.push_back({name, initial.value_or(ingot::Tensor(dtype, dims))});
    }
    std::erase_if(graph.outputs, [](const ingot::ir::Output& output) { return output.state; });
    ingot::write_npz(arguments[2], ingot::interpret(graph, inputs));
  } catch (const ingot::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}
