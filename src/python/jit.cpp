// An ONNX model that is compiled for the inputs that it is given, for ingot.backend.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "driver/jit_model.h"
#include "python/dlpack.h"
#include "python/interruptible.h"
#include "python/note_taker.h"

namespace ingot::python {
namespace {

using namespace nb::literals;

EngineOptions for_target(EngineOptions options, const std::string& arch_spec, bool tune) {
  options.compile.target = parse_target(arch_spec);
  options.compile.tune = tune;
  return options;
}

class SharedJitModel {
 public:
  SharedJitModel(const onnx::Model& model, const std::string& arch_spec, EngineOptions options, bool tune)
      : model_(model, for_target(std::move(options), arch_spec, tune)) {}

  std::pair<nb::list, std::vector<std::string>> run(const nb::dict& given) {
    std::vector<Array> borrowed;
    NamedTensors inputs;
    for (const auto [key, value] : given) {
      const auto name = nb::cast<std::string>(key);
      const Array& array = borrowed.emplace_back(borrow(value, Access::read, strformat("input '{}'", name)));
      const Bytes bytes(nullptr, {static_cast<const std::byte*>(array.data), array.size()});
      inputs.push_back({name, Tensor(array.dtype, array.dims, bytes)});
    }
    NoteTaker reporter;
    nb::list outputs;
    for (auto& [name, tensor] : run_in_turn(inputs, reporter)) {
      // The copy frees the room that was made for the largest size.
      const Array view{tensor.mutable_values<std::byte>().data(), tensor.dtype(), tensor.dims()};
      outputs.append(to_numpy(copy_to(view, std::nullopt)));
    }
    return {outputs, std::move(reporter.notes)};
  }

 private:
  NamedTensors run_in_turn(const NamedTensors& inputs, Reporter& reporter) {
    Interruptible unlocked;
    const std::scoped_lock lock(mutex_);
    return model_.run(inputs, reporter);
  }

  JitModel model_;
  std::mutex mutex_;
};

}  // namespace

void define_jit(nb::module_& module) {
  module.def("check_operators", check_operators, "model"_a);
  nb::class_<SharedJitModel>(module, "JitModel", "Threads that share it take turns.")
      .def(nb::init<const onnx::Model&, const std::string&, EngineOptions, bool>(), "model"_a, "arch_spec"_a,
           "options"_a, "tune"_a)
      .def("run", &SharedJitModel::run, "inputs"_a,
           nb::sig("def run(self, inputs: dict[str, ingot._types.Array]) -> "
                   "tuple[list[ingot._types.Array], list[str]]"),
           "Returns the outputs, and the notes of any compilation.");
}

}  // namespace ingot::python
