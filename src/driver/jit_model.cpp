#include "driver/jit_model.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/api/model.h"
#include "runtime/load_program.h"

namespace ingot {
namespace {

// Each engine has its own copy of the weights, so only this many are kept.
constexpr size_t kMostEngines = 8;

bool takes_shapes(const Plan& plan, const NamedTensors& inputs) {
  Bindings bindings(plan);
  try {
    for (const auto& [name, tensor] : inputs) {
      bindings.bind_input(name, tensor.bytes().data(), tensor.dtype(), tensor.dims(), /*on_device=*/false);
    }
  } catch (const Error&) {
    return false;
  }
  return true;
}

// The caller's inputs are only borrowed, but an engine may keep the value of one that decides a shape.
NamedTensors deep_copy(NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) tensor = {tensor.dtype(), tensor.dims(), Bytes::copy_of(tensor.bytes().text())};
  return tensors;
}

}  // namespace

struct JitModel::Engine {
  Plan plan;
  NamedTensors fixed;  // The inputs whose values are compiled in.

  bool takes(const NamedTensors& inputs) const {
    return takes_shapes(plan, inputs) && std::ranges::all_of(fixed, [&](const NamedTensor& due) {
             const Tensor* given = find_tensor(inputs, due.name);
             return given != nullptr && given->bytes().text() == due.tensor.bytes().text();
           });
  }
};

void check_operators(const onnx::Model& model) {
  const std::vector<onnx::UnsupportedNode>& nodes = model.description().unsupported;
  if (std::ranges::all_of(nodes, &onnx::UnsupportedNode::in_subgraph)) return;
  fail("{}",
       join(nodes, "\n", [](const auto& node) { return strformat("{}: {}", describe(node.origin), node.reason); }));
}

JitModel::JitModel(onnx::Model model, EngineOptions options) : model_(std::move(model)), options_(std::move(options)) {}

JitModel::~JitModel() = default;

JitModel::Engine& JitModel::engine_for(const NamedTensors& inputs, Reporter& reporter) {
  const auto known = std::ranges::find_if(engines_, [&](const Engine& engine) { return engine.takes(inputs); });
  if (known != engines_.begin()) loaded_.reset();
  if (known != engines_.end()) {
    engines_.splice(engines_.begin(), engines_, known);
    return engines_.front();
  }
  model_.check_unchanged();
  const NamedTensors sample = deep_copy(inputs);
  Engine engine{build_engine(model_, {"the call", sample}, options_, reporter).plan};
  for (const Port& port : engine.plan.main().inputs) {
    if (!port.fixed_value.empty()) engine.fixed.push_back({port.name, *find_tensor(sample, port.name)});
  }
  if (engines_.size() == kMostEngines) engines_.pop_back();
  return engines_.emplace_front(std::move(engine));
}

std::shared_ptr<const Program> JitModel::program_for(const NamedTensors& inputs, Reporter& reporter) {
  const Engine& engine = engine_for(inputs, reporter);
  if (!loaded_) loaded_ = load_program(engine.plan);
  return loaded_;
}

}  // namespace ingot
