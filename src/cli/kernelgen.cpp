#include "workflow/kernelgen.h"

#include <memory>

#include "base/format.h"
#include "cli/commands.h"
#include "cli/table.h"

namespace ingot::cli {
namespace {

std::string variant_table(const std::vector<GeneratedVariant>& variants) {
  Table table({{"variant"},
               {"inputs", Align::left},
               {"nodes"},
               {"launches"},
               {"default, us"},
               {"plugin, us"},
               {"speed-up"},
               {"rel L2"}});
  for (size_t i = 0; const GeneratedVariant& variant : variants) {
    std::vector<std::string> cells{std::to_string(i++), variant.inputs, std::to_string(variant.nodes),
                                   std::to_string(variant.launches)};
    if (variant.microseconds && variant.default_microseconds && variant.error) {
      cells.insert(cells.end(),
                   {strformat("{:.1f}", *variant.default_microseconds), strformat("{:.1f}", *variant.microseconds),
                    strformat("{:.2f}x", *variant.default_microseconds / *variant.microseconds),
                    strformat("{:.2e}", *variant.error)});
    }
    table.add(cells);
  }
  return table.render();
}

}  // namespace

Command kernelgen_command() {
  const auto options = std::make_shared<KernelgenOptions>();
  const Arguments arguments{
      {"CANDIDATE", "", &options->candidate, "A .pt2 file that prepare --plugin wrote, with its neighbours", true},
      {"-o,--output", "SOURCE", &options->output, "The kernels and their contract, for build-plugin", true},
      arch_spec_argument(options->arch_spec, "The target. The search and the check need it to be here"),
      precision_argument(options->precision, "fp32, tf32, fp16 or bf16: that of the engine"),
      {.names = "--candidates",
       .value_name = "N",
       .target = &options->most_candidates,
       .help = "The most to try for each kernel",
       .minimum = 1},
  };
  const auto run = [options](Console& console) {
    const std::string table = variant_table(run_kernelgen(*options, console));
    console.wrote(options->output);
    console.print(table);
    return 0;
  };
  const std::string example = "ingot kernelgen compile plugin_candidates/Block.pt2 -p fp16 -o plugins/Block.cu";
  return {.name = "kernelgen",
          .summary = "Generate a plugin's source",
          .example = example,
          .subcommands = {
              routable("kernelgen", {.name = "compile",
                                     .summary = "Search for a region's fastest kernels, check them, and write them out",
                                     .example = example,
                                     .arguments = arguments,
                                     .run = run})}};
}

}  // namespace ingot::cli
