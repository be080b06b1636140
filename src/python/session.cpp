// A program's runs on bare addresses and the caller's stream, for ingot.core.Engine.
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "python/gpu.h"
#include "python/interruptible.h"
#include "python/program.h"

namespace ingot::python {
namespace {

using namespace nb::literals;

// One thread uses it at a time.
class Session {
 public:
  explicit Session(const LoadedProgram& program)
      : plan_(program.plan()),
        on_device_(program.gpu.has_value()),
        bindings_(plan_),
        executor_(program.program->make_executor()) {}

  void bind_input(size_t index, uintptr_t address, const Dims& dims) {
    const Port& port = plan_.main().inputs.at(index);
    bindings_.bind_input(port.name, reinterpret_cast<const void*>(address), port.dtype, dims, on_device_);
  }

  void bind_output(size_t index, uintptr_t address, size_t capacity) {
    bindings_.bind_output(plan_.main().outputs.at(index).name, reinterpret_cast<void*>(address), capacity, on_device_);
  }

  std::vector<Dims> output_shapes() {
    std::vector<Dims> shapes;
    for (const Port& port : plan_.main().outputs) shapes.push_back(bindings_.output_dims(port.name));
    return shapes;
  }

  void enqueue(uintptr_t stream) {
    bindings_.check_complete();
    Interruptible unlocked(plan_);
    executor_->enqueue(bindings_, as_stream(stream));
  }

  void wait() {
    const WithoutGil unlocked;
    executor_->wait();
  }

 private:
  const Plan& plan_;
  bool on_device_;
  Bindings bindings_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace

void define_session(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def(nb::init<const LoadedProgram&>(), "program"_a, nb::keep_alive<1, 2>())
      .def("bind_input", &Session::bind_input, "index"_a, "address"_a, "shape"_a)
      .def("bind_output", &Session::bind_output, "index"_a, "address"_a, "capacity"_a)
      .def("output_shapes", &Session::output_shapes, "Before a run, the room for each; after it, what it wrote.")
      .def("enqueue", &Session::enqueue, "stream"_a)
      .def("wait", &Session::wait);
}

}  // namespace ingot::python
