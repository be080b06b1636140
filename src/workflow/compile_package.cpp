#include "workflow/compile_package.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/npz.h"
#include "base/version.h"
#include "driver/build_engine.h"
#include "driver/inputs/fingerprint.h"
#include "driver/inputs/input_arrays.h"
#include "driver/precision/overflow.h"
#include "runtime/engine_file.h"
#include "workflow/common/paths.h"
#include "workflow/common/tarball.h"
#include "workflow/packages/build_info.h"
#include "workflow/packages/demo_runs.h"
#include "workflow/packages/package_layout.h"
#include "workflow/packages/sdk.h"
#include "workflow/packages/sdk_fit.h"
#include "workflow/plugins/plugin_library.h"
#include "workflow/profiles/profile.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

std::vector<SampledDimension> sampled_dimensions(const Plan& plan, const NamedTensors& inputs) {
  std::vector<SampledDimension> sampled;
  for (const Dimension& dimension : plan.dimensions) {
    const Expr symbol = Expr::symbol(dimension.name, dimension.min, dimension.max);
    for (const Port& port : plan.inputs) {
      const auto axis = std::ranges::find(port.shape, symbol);
      if (axis == port.shape.end()) continue;
      sampled.push_back({dimension, find_tensor(inputs, port.name)->dims()[axis - port.shape.begin()]});
      break;
    }
  }
  return sampled;
}

// For `propose`, which says so if a package lacks the file. The one beside the model may be another's, or anything.
void add_fx_nodes(const fs::path& root, const fs::path& onnx, const Plan& plan) {
  const fs::path beside = onnx.parent_path() / "fx_nodes.json";
  try {
    if (!exists(beside) || !describes(read_model_nodes(beside), plan.origins)) return;
  } catch (const Error&) {
    return;
  }
  write_file(root / layout::kFxNodes, map_file(beside).text());
}

// Adds the model's own files to a copy of the SDK. The plan and its weights are freed before the demo needs the memory.
PrecisionReport add_model(const fs::path& root, const fs::path& onnx, const fs::path& npz,
                          const PackageOptions& options, const PackageSpec& spec, Reporter& reporter) {
  reporter.progress("reading the model", 0, 0);
  const NamedTensors sample = read_inputs(onnx, npz, reporter);
  EngineOptions engine{.compile = {.target = spec.target,
                                   .precision = spec.precision,
                                   .tune = options.tune,
                                   .allow_wgmma = options.allow_wgmma},
                       .precision = options.precision_options,
                       .max_error = options.max_error,
                       .io_formats = options.io_formats,
                       .dynamic_dims = options.dynamic_dims,
                       .plugins = load_plugins(options.plugins)};
  if (!options.dump.empty()) engine.compile.dump_folder = options.dump;
  const auto [plan, report] = build_engine(onnx, {npz, sample}, engine, reporter);
  const NamedTensors inputs = with_io_formats(sample, options.io_formats);

  reporter.progress("writing the engine", 0, 0);
  write_engine(plan, root / layout::kEngine);
  add_fx_nodes(root, onnx, plan);
  write_npz(root / layout::kSampleInputs, inputs);
  write_file(root / layout::kBuildInfo, to_json({.ingot_version = version_string(),
                                                 .model = onnx.filename(),
                                                 .arch = spec.target.name,
                                                 .processor = spec.target.processor,
                                                 .precision = spec.precision,
                                                 .compiler = plan.compiler,
                                                 .tuned_on = options.tune ? spec.target.device_name : "",
                                                 .inputs_hash = combined_hash(fingerprint(inputs)),
                                                 .dimensions = sampled_dimensions(plan, inputs),
                                                 .io_formats = options.io_formats,
                                                 .model_inputs = fingerprint(sample),
                                                 .report = report}));
  create_directories(root / layout::kGenerated);
  return report;
}

}  // namespace

bool has_use_for_dataset(const PackageOptions& options) {
  return may_overflow(parse_precision(options.precision)) || options.max_error;
}

PackageSpec resolve(const PackageOptions& options) {
  PackageSpec spec{parse_target(options.arch_spec), parse_precision(options.precision), options.output};
  check_sdk_fits(spec.target);
  check(options.precision_options, spec.precision);
  if (!options.precision_options.dataset.empty() && !has_use_for_dataset(options)) {
    fail("-p {} has no use for --dataset without --max-error", name_of(spec.precision));
  }
  if (spec.output.empty()) spec.output = strformat("model.{}.{}.tgz", spec.target.name, name_of(spec.precision));
  return spec;
}

std::vector<fs::path> files_read(const PackageOptions& options, Reporter& reporter) {
  std::vector<fs::path> files = files_read(options.precision_options, reporter);
  std::ranges::copy(options.plugins, std::back_inserter(files));
  return files;
}

CompiledPackage compile_package(const fs::path& onnx, const fs::path& npz, const PackageOptions& options,
                                Reporter& reporter) {
  const PackageSpec spec = resolve(options);
  std::vector<fs::path> read = files_read(options, reporter);
  std::ranges::copy(files_of_model(onnx), std::back_inserter(read));
  read.push_back(npz);
  check_outputs({spec.output}, read);
  if (spec.target.integrated && spec.target.processor != "aarch64") {
    reporter.note(
        strformat("sm{} exists only beside an arm64 processor, where this package's runtime and demo can't run; use "
                  "-a arm64-sm{}, or a JetPack's tag such as jp61",
                  spec.target.sm, spec.target.sm));
  }

  const TemporaryFolder scratch;
  const fs::path root = scratch.path() / strformat("ingot-{}-Linux-{}", version_string(), spec.target.processor);
  copy_sdk(spec.target.processor, root);
  CompiledPackage package{.path = spec.output,
                          .arch = spec.target.name,
                          .precision = spec.precision,
                          .report = add_model(root, onnx, npz, options, spec, reporter)};

  if (spec.target.present) {
    run_demo(root, spec.target.backend, reporter);
  } else {
    package.fill_command = demo_command(spec.output);
    package.filled_folder = unpacked_name(spec.output);
  }
  write_tarball(root, spec.output, reporter);
  return package;
}

}  // namespace ingot
