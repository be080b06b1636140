#include "workflow/build.h"

#include <algorithm>
#include <memory>

#include "cli/commands.h"

namespace ingot::cli {

Command build_command() {
  struct Options {
    BuildOptions build;
    VerdictStyle style;
  };
  const auto options = std::make_shared<Options>();
  BuildOptions& build_options = options->build;
  const Arguments own{
      {"MODEL", "", &build_options.model,
       "A .py file, hf:NAME or a checkpoint's folder, as prepare takes them, or an ONNX file", true},
      {"--npz", "FILE", &build_options.inputs,
       "For an ONNX file: the sample inputs [the dataset's first, else seeded]"},
      {"--reference", "FILE", &build_options.reference,
       "For an ONNX file: its outputs [onnxruntime's, else Ingot's own fp32]"},
      {"--onnx-out", "FILE", &build_options.onnx_out, "Keep the exported ONNX file here"},
      {"--npz-out", "FILE", &build_options.inputs_out, "Keep the sample inputs here"},
      {"--reference-out", "FILE", &build_options.reference_out,
       "Keep the reference here [<stem>.reference.npz beside the package]"},
  };
  Arguments verifying = verify_arguments(build_options.verify, options->style);
  std::ranges::find(verifying, "--max-error", &Argument::names)->help =
      "Widen the fewest layers that bring the relative L2 error within this, and fail past it";
  const auto run = [options](Console& console) {
    const BuildResult result = build(options->build, console);
    if (!options->style.json) console.print(describe_capacities(result.capacities) + describe_package(result.package));
    note_unfilled(result.package, console);
    return print_verdict(result.verdict, options->style, console);
  };
  return {.name = "build",
          .summary = "Prepare, compile and verify in one go",
          .example = "ingot build model.py -p fp16 -o model.tgz",
          .arguments =
              concatenate({own, export_arguments(build_options.exporting), benchmark_arguments(build_options.benchmark),
                           package_arguments(build_options.package), verifying}),
          .run = run};
}

}  // namespace ingot::cli
