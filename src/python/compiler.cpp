// The compiler, in the calling process.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "base/file.h"
#include "base/npz.h"
#include "compiler/compile.h"
#include "compiler/onnx/import.h"
#include "compiler/toolchain/cache.h"
#include "driver/common/text_file.h"
#include "driver/inputs/dynamic_dims.h"
#include "python/module.h"
#include "runtime/cuda/device.h"
#include "runtime/engine_file.h"

namespace ingot::python {
namespace {

using namespace nb::literals;
namespace fs = std::filesystem;

// Python hears of the notes afterwards, since they may come from threads that it doesn't know.
struct NoteTaker final : Reporter {
  void note(std::string_view message) override { notes.emplace_back(message); }

  std::vector<std::string> notes;
};

std::string arch_spec_of(std::optional<int> gpu) {
  return gpu ? strformat("sm{}", cuda::require_device(*gpu).sm) : "cpu";
}

nb::bytes read_text(const fs::path& path, const std::string& expected) {
  const Bytes file = map_file(path);
  std::string_view bytes = file.text();
  // NVRTC ends PTX with a zero byte. In UTF-16 that would be half of a character.
  if (bytes.ends_with('\0') && !bytes.starts_with("\xff\xfe")) bytes.remove_suffix(1);
  const std::string text = decode_text(bytes, path.string(), expected);
  return nb::bytes(text.data(), text.size());
}

ir::Graph import_graph(const fs::path& model, const fs::path& sample, Reporter& reporter) {
  return onnx::import_model(model, read_npz(sample), "the example", reporter);
}

void check_model(const fs::path& model, const fs::path& sample) {
  const WithoutGil unlocked;
  Reporter silent;
  import_graph(model, sample, silent);
}

// Without ranges the compiler would leave every layer in fp16.
void check_precision(const std::string& name) {
  if (!is_quantized(parse_precision(name))) return;
  fail("{0} needs calibration on real inputs; use `ingot build -p {0} --dataset`, and load its package", name);
}

std::vector<std::string> compile_engine(const fs::path& model, const fs::path& sample, const fs::path& engine,
                                        const std::string& arch_spec, const std::string& precision) {
  const WithoutGil unlocked;
  NoteTaker reporter;
  const CompileOptions options{.target = parse_target(arch_spec), .precision = parse_precision(precision)};
  write_engine(compile(import_graph(model, sample, reporter), options, reporter), engine);
  return std::move(reporter.notes);
}

}  // namespace

void define_compiler(nb::module_& module) {
  module.def("arch_spec_of", arch_spec_of, "gpu"_a.none());
  module.def("check_precision", check_precision, "name"_a);
  module.def(
      "stored_dynamic_dim", [](const std::string& spec) { return spec_of(parse_dynamic_dim(spec)); }, "spec"_a,
      "Turns the value of a --dynamic-dim into the form that an ONNX file stores.");
  module.def("read_text", read_text, "path"_a, "expected"_a, "A file of source, as UTF-8.");
  module.def("cache_folder", cache_folder);
  module.def("check_model", check_model, "model"_a, "sample"_a, "Raises unless the ONNX file can be imported.");
  module.def("compile_engine", compile_engine, "model"_a, "sample"_a, "engine"_a, "arch_spec"_a, "precision"_a,
             "Writes the engine of an ONNX file, and returns the compiler's notes.");
}

}  // namespace ingot::python
