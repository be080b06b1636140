#include "runtime/state.h"

#include <algorithm>

#include "base/error.h"

namespace ingot {
namespace {

Allocation allocate_for(const Program& program) { return program.allocate(state_size(program.plan()), "the state"); }

Allocation borrow(const Program& program, void* memory, size_t size) {
  const auto needed = static_cast<size_t>(state_size(program.plan()));
  if (size < needed) fail("this engine's state takes {} bytes, but its memory has {}", needed, size);
  if (needed == 0) return nullptr;
  if (memory == nullptr) fail("the state's memory is a null pointer");
  if (reinterpret_cast<uintptr_t>(memory) % kBufferAlignment != 0) {
    fail("the state's memory must be aligned to {} bytes", kBufferAlignment);
  }
  program.await_callers_memory(memory, "the state's memory");
  return {Allocation(), memory};
}

}  // namespace

ProgramState::ProgramState(const Program& program) : ProgramState(program, allocate_for(program)) { reset(); }

ProgramState::ProgramState(const Program& program, void* memory, size_t size)
    : ProgramState(program, borrow(program, memory, size)) {
  reset();
}

ProgramState ProgramState::clone() const {
  ProgramState copy(program_, allocate_for(program_));
  copy.assign(*this);
  return copy;
}

void ProgramState::assign(const ProgramState& other) {
  INGOT_CHECK(&other.program_ == &program_ && &other != this);
  fence_->wait();
  other.fence_->wait();
  program_.copy(memory_.get(), other.memory_.get(), state_size(program_.plan()));
}

void ProgramState::reset() {
  fence_->wait();
  const Plan& plan = program_.plan();
  program_.zero(memory_.get(), state_size(plan));
  for (const StateTensor& tensor : plan.state) {
    if (!tensor.initial) continue;
    const Weight& initial = plan.weights[*tensor.initial];
    program_.copy(place_of(tensor), plan.weight_data.data() + initial.offset, initial.size);
  }
}

Tensor ProgramState::read(std::string_view name) const {
  const StateTensor& tensor = find(name);
  Tensor value(tensor.dtype, tensor.dims);
  read(name, value.mutable_values<std::byte>().data(), value.bytes().size(), /*on_device=*/false);
  return value;
}

void ProgramState::read(std::string_view name, void* data, size_t capacity, bool on_device) const {
  const StateTensor& tensor = find(name);
  const auto bytes = static_cast<size_t>(byte_size(tensor.dtype, tensor.dims));
  if (capacity < bytes) {
    fail("the state '{}' is {} [{}], which takes {} bytes, but the memory for it has {}", name, name_of(tensor.dtype),
         join(tensor.dims, ","), bytes, capacity);
  }
  await_transfer(name, data, bytes, on_device);
  program_.copy(data, place_of(tensor), bytes);
}

void ProgramState::write(std::string_view name, const Tensor& value) {
  write(name, value.bytes().data(), value.dtype(), value.dims(), /*on_device=*/false);
}

void ProgramState::write(std::string_view name, const void* data, DType dtype, std::span<const int64_t> dims,
                         bool on_device) {
  const StateTensor& tensor = find(name);
  if (dtype != tensor.dtype || !std::ranges::equal(dims, tensor.dims)) {
    fail("the state '{}' is {} [{}], but the value is {} [{}]", name, name_of(tensor.dtype), join(tensor.dims, ","),
         name_of(dtype), join(dims, ","));
  }
  const auto bytes = static_cast<size_t>(byte_size(dtype, dims));
  await_transfer(name, data, bytes, on_device);
  program_.copy(place_of(tensor), data, bytes);
}

const StateTensor& ProgramState::find(std::string_view name) const {
  const std::vector<StateTensor>& tensors = program_.plan().state;
  const auto found = std::ranges::find(tensors, name, &StateTensor::name);
  if (found != tensors.end()) return *found;
  fail("this engine has no state '{}' (it has: {})", name,
       tensors.empty() ? "none" : join(tensors, ", ", [](const StateTensor& tensor) { return tensor.name; }));
}

void ProgramState::await_transfer(std::string_view name, const void* data, size_t bytes, bool on_device) const {
  if (bytes == 0) return;
  if (data == nullptr) fail("the memory for the state '{}' is a null pointer", name);
  if (on_device) {
    if (program_.plan().requirements.backend == Backend::cpu) {
      fail("the memory for the state '{}' is device memory, but this engine runs on the CPU", name);
    }
    program_.await_callers_memory(data, strformat("the memory for the state '{}'", name));
  }
  fence_->wait();
}

}  // namespace ingot
