// An ONNX model that is compiled for the inputs that it is given, for ingot.backend.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "driver/jit_model.h"
#include "python/dlpack.h"
#include "python/interruptible.h"
#include "python/note_taker.h"
#include "python/program.h"

namespace ingot::python {
namespace {

using namespace nb::literals;

EngineOptions for_target(EngineOptions options, const std::string& arch_spec, bool tune) {
  options.compile.target = parse_target(arch_spec);
  options.compile.tune = tune;
  return options;
}

// The engines for other sizes are of the same model, so its state goes on in them.
void carry_state(const LoadedProgram& from, LoadedProgram& to) {
  const std::shared_ptr<SharedState> source = from.state;  // Another thread may free `from` while this one waits.
  const SharedState::Turn before(*source);
  const SharedState::Turn after(*to.state);
  for (const StateTensor& tensor : to.plan().state) after->write(tensor.name, before->read(tensor.name));
}

class SharedJitModel {
 public:
  SharedJitModel(const onnx::Model& model, const std::string& arch_spec, EngineOptions options, bool tune)
      : model_(model, for_target(std::move(options), arch_spec, tune)) {}

  std::pair<nb::object, std::vector<std::string>> program_for(const nb::dict& given) {
    std::vector<Array> borrowed;
    NamedTensors inputs;
    for (const auto [key, value] : given) {
      const auto name = nb::cast<std::string>(key);
      const Array& array = borrowed.emplace_back(borrow(value, Access::read, strformat("input '{}'", name)));
      const Bytes bytes(nullptr, {static_cast<const std::byte*>(array.data), array.size()});
      inputs.push_back({name, Tensor(array.dtype, array.dims, bytes)});
    }
    NoteTaker reporter;
    std::shared_ptr<const Program> program = program_in_turn(inputs, reporter);
    // The last one is kept for the sake of its contexts.
    if (!last_.is_valid() || nb::cast<const LoadedProgram&>(last_).program != program) {
      LoadedProgram next(std::move(program), /*device=*/0);
      if (last_.is_valid()) carry_state(nb::cast<const LoadedProgram&>(last_), next);
      last_ = nb::cast(std::move(next));
    }
    return {last_, std::move(reporter.notes)};
  }

 private:
  std::shared_ptr<const Program> program_in_turn(const NamedTensors& inputs, Reporter& reporter) {
    Interruptible unlocked;
    const std::scoped_lock lock(mutex_);
    return model_.program_for(inputs, reporter);
  }

  JitModel model_;
  std::mutex mutex_;  // It guards the model, and the GIL guards `last_`.
  nb::object last_;
};

}  // namespace

void define_jit(nb::module_& module) {
  module.def("check_operators", check_operators, "model"_a);
  nb::class_<SharedJitModel>(module, "JitModel", "Threads that share it take turns at compiling.")
      .def(nb::init<const onnx::Model&, const std::string&, EngineOptions, bool>(), "model"_a, "arch_spec"_a,
           "options"_a, "tune"_a)
      .def("program_for", &SharedJitModel::program_for, "inputs"_a,
           nb::sig("def program_for(self, inputs: dict[str, ingot._types.Array]) -> tuple[Program, list[str]]"),
           "Returns an engine that takes these inputs, and the notes of any compilation.");
}

}  // namespace ingot::python
