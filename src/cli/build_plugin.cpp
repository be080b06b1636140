#include "workflow/build_plugin.h"

#include <memory>

#include "base/format.h"
#include "cli/commands.h"

namespace ingot::cli {

Argument custom_plugin_argument(std::vector<std::filesystem::path>& plugins) {
  return {"--custom-plugin", "FILE", Repeated{[&plugins](const std::string& file) { plugins.emplace_back(file); }},
          "What build-plugin wrote, for the model's nodes of that plugin; repeatable"};
}

Command build_plugin_command() {
  const auto options = std::make_shared<BuildPluginOptions>();
  const Arguments arguments{
      {"-s,--source", "FILE", &options->source, "Kernels with their plugin_meta.yaml, by hand or from kernelgen", true},
      {"-o,--output", "FILE", &options->output, "The shared object", true},
      arch_spec_argument(options->arch_spec,
                         "What the kernels are for, which need not be here [the contract's target, else this machine]"),
      {"--plugin-name", "NAME", &options->plugin_name, "Name or NAMESPACE::Name, in place of the contract's"},
      {"--input-format", "cuda|cpp", &options->input_format, "[by the contract's target, else the file's extension]"},
  };
  const auto run = [options](Console& console) {
    const BuiltPlugin built = build_plugin(*options, console);
    console.print(printable(strformat("wrote {}: version {} of {}, with {} kernel(s) for {}", options->output.string(),
                                      built.version, built.name, built.kernels, built.arch)) +
                  "\n");
    return 0;
  };
  return routable("plugin", {.name = "build-plugin",
                             .summary = "Build a plugin's source into a shared object",
                             .example = "ingot build-plugin -s gate.cu -o gate.so -a sm90",
                             .arguments = arguments,
                             .run = run});
}

}  // namespace ingot::cli
