#include "python/shared_state.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "base/error.h"
#include "python/dlpack.h"
#include "python/program.h"

namespace ingot::python {
namespace {

using namespace nb::literals;
using Turn = SharedState::Turn;

void make(SharedState* self, const LoadedProgram& loaded) {
  const WithoutGil unlocked;
  new (self) SharedState(loaded.program);
}

void reset(SharedState& self) {
  const Turn state(self);
  const WithoutGil unlocked;
  state->reset();
}

void assign(SharedState& self, SharedState& other) {
  INGOT_CHECK(&self != &other);
  // Taking the turns in one order keeps two threads from waiting for each other.
  const bool self_first = std::less()(&self, &other);
  const Turn first(self_first ? self : other);
  const Turn second(self_first ? other : self);
  const WithoutGil unlocked;
  (self_first ? first : second)->assign(self_first ? *second : *first);
}

Array read(SharedState& self, size_t index) {
  const StateTensor& tensor = self.program()->plan().state.at(index);
  Array copy = allocate(tensor.dtype, tensor.dims, {});
  const Turn state(self);
  const WithoutGil unlocked;
  state->read(tensor.name, copy.data, copy.size(), /*on_device=*/false);
  return copy;
}

void write(SharedState& self, size_t index, nb::handle value, std::optional<int> gpu) {
  const StateTensor& tensor = self.program()->plan().state.at(index);
  Array array = borrow(value, Access::read, strformat("the value for the state '{}'", tensor.name));
  // The copy follows the work on the value's own stream, and lies where the state can take it from.
  if (array.place.gpu) array = copy_to(array, gpu);
  const Turn state(self);
  const WithoutGil unlocked;
  state->write(tensor.name, array.data, array.dtype, array.dims, array.place.gpu.has_value());
}

}  // namespace

SharedState::Turn::Turn(SharedState& shared) : shared_(shared) {
  if (shared.user_ == std::this_thread::get_id()) fail("this state is in use by the call that a signal interrupted");
  if (!shared.mutex_.try_lock()) {
    const WithoutGil unlocked;
    shared.mutex_.lock();
  }
  shared.user_ = std::this_thread::get_id();
}

SharedState::Turn::~Turn() {
  shared_.user_ = std::thread::id();
  shared_.mutex_.unlock();
}

void define_state(nb::module_& module) {
  nb::class_<SharedState>(module, "State", "One copy of a program's state. Threads that share it take turns.")
      .def("__init__", make, "program"_a)
      .def("reset", reset)
      .def("assign", assign, "other"_a, "Takes the values of another state of the same program.")
      .def("read", read, "index"_a, "Copies a tensor to the host.")
      .def("write", write, "index"_a, "value"_a.none(), "gpu"_a.none(), "`gpu` is the program's.");
}

}  // namespace ingot::python
