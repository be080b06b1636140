#include "runtime/run_plan.h"

#include "base/error.h"
#include "runtime/load_program.h"

namespace ingot {

LoadedPlan::LoadedPlan(Plan plan) {
  verify(plan);
  program_ = load_program(std::move(plan));
  executor_ = program_->make_executor();
  if (!program_->plan().state.empty()) state_.emplace(*program_);
}

NamedTensors LoadedPlan::run(const NamedTensors& inputs) {
  const Plan& plan = program_->plan();
  Bindings bindings(plan);
  if (state_) bindings.bind_state(*state_);
  for (const Port& port : plan.main().inputs) {
    const Tensor* input = find_tensor(inputs, port.name);
    if (input == nullptr) {
      fail("there is no array for input '{}' (there is: {})", port.name,
           inputs.empty() ? "none" : join(inputs, ", ", [](const NamedTensor& named) { return named.name; }));
    }
    bindings.bind_input(port.name, input->bytes().data(), input->dtype(), input->dims(), /*on_device=*/false);
  }
  NamedTensors outputs;
  for (const Port& port : plan.main().outputs) {
    Tensor output(port.dtype, bindings.output_dims(port.name));
    const std::span<std::byte> memory = output.mutable_values<std::byte>();
    bindings.bind_output(port.name, memory.data(), memory.size(), /*on_device=*/false);
    outputs.push_back({port.name, std::move(output)});
  }
  bindings.check_complete();

  executor_->enqueue(bindings, std::nullopt);
  executor_->wait();
  for (auto& [name, tensor] : outputs) {
    const Dims& dims = bindings.output_dims(name);
    tensor = Tensor(tensor.dtype(), dims, tensor.bytes().slice(0, byte_size(tensor.dtype(), dims)));
  }
  return outputs;
}

}  // namespace ingot
