// An ONNX file that is compiled for the inputs that it is given, for ingot.backend.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include <mutex>

#include "python/dlpack.h"
#include "workflow/jit_model.h"

namespace ingot::python {
namespace {

using namespace nb::literals;

class SharedJitModel {
 public:
  SharedJitModel(const std::filesystem::path& path, const std::string& arch_spec, const std::string& precision,
                 bool tune)
      : model_(path, {.target = parse_target(arch_spec), .precision = parse_precision(precision), .tune = tune}) {}

  nb::list run(const nb::dict& given) {
    std::vector<Array> borrowed;
    NamedTensors inputs;
    for (const auto [key, value] : given) {
      const auto name = nb::cast<std::string>(key);
      const Array& array = borrowed.emplace_back(borrow(value, Access::read, strformat("input '{}'", name)));
      const Bytes bytes(nullptr, {static_cast<const std::byte*>(array.data), array.size()});
      inputs.push_back({name, Tensor(array.dtype, array.dims, bytes)});
    }
    nb::list outputs;
    for (auto& [name, tensor] : run_in_turn(inputs)) {
      // The copy frees the room that was made for the largest size.
      const Array view{tensor.mutable_values<std::byte>().data(), tensor.dtype(), tensor.dims()};
      outputs.append(to_numpy(copy_to(view, std::nullopt)));
    }
    return outputs;
  }

 private:
  NamedTensors run_in_turn(const NamedTensors& inputs) {
    const WithoutGil unlocked;
    const std::scoped_lock lock(mutex_);
    Reporter silent;
    return model_.run(inputs, silent);
  }

  JitModel model_;
  std::mutex mutex_;
};

}  // namespace

void define_jit(nb::module_& module) {
  nb::class_<SharedJitModel>(module, "JitModel", "Threads that share it take turns.")
      .def(nb::init<const std::filesystem::path&, const std::string&, const std::string&, bool>(), "path"_a,
           "arch_spec"_a, "precision"_a, "tune"_a)
      .def("run", &SharedJitModel::run, "inputs"_a,
           nb::sig("def run(self, inputs: dict[str, ingot._types.Array]) -> list[ingot._types.Array]"));
}

}  // namespace ingot::python
