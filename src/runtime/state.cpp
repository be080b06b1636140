#include "runtime/state.h"

#include <algorithm>

#include "base/error.h"

namespace ingot {
namespace {

Allocation allocate_for(const Program& program) { return program.allocate(state_size(program.plan()), "the state"); }

}  // namespace

State::State(const Program& program) : State(program, allocate_for(program)) { reset(); }

State State::clone() const {
  State copy(program_, allocate_for(program_));
  program_.copy(copy.memory_.get(), memory_.get(), state_size(program_.plan()));
  return copy;
}

void State::reset() {
  const Plan& plan = program_.plan();
  program_.zero(memory_.get(), state_size(plan));
  for (const StateTensor& tensor : plan.state) {
    if (!tensor.initial) continue;
    const Weight& initial = plan.weights[*tensor.initial];
    program_.copy(place_of(tensor), plan.weight_data.data() + initial.offset, initial.size);
  }
}

Tensor State::read(std::string_view name) const {
  const StateTensor& tensor = find(name);
  Tensor value(tensor.dtype, tensor.dims);
  program_.copy(value.mutable_values<std::byte>().data(), place_of(tensor), value.bytes().size());
  return value;
}

void State::write(std::string_view name, const Tensor& value) {
  const StateTensor& tensor = find(name);
  if (value.dtype() != tensor.dtype || value.dims() != tensor.dims) {
    fail("the state '{}' is {} [{}], but the value is {} [{}]", name, name_of(tensor.dtype), join(tensor.dims, ","),
         name_of(value.dtype()), join(value.dims(), ","));
  }
  program_.copy(place_of(tensor), value.bytes().data(), value.bytes().size());
}

const StateTensor& State::find(std::string_view name) const {
  const std::vector<StateTensor>& tensors = program_.plan().state;
  const auto found = std::ranges::find(tensors, name, &StateTensor::name);
  if (found != tensors.end()) return *found;
  fail("this engine has no state '{}' (it has: {})", name,
       tensors.empty() ? "none" : join(tensors, ", ", [](const StateTensor& tensor) { return tensor.name; }));
}

}  // namespace ingot
