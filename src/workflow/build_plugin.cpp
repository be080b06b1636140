#include "workflow/build_plugin.h"

#include "base/error.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "compiler/api/plugin.h"
#include "io/paths.h"
#include "plugins/plugin_library.h"
#include "plugins/plugin_source.h"

namespace ingot {
namespace {

Backend backend_of(const PluginSource& source, const std::string& format) {
  if (format == "cuda") return Backend::cuda;
  if (format == "cpp") return Backend::cpu;
  if (!format.empty()) fail("--input-format must be cuda or cpp, not '{}'", format);
  if (!source.contract.target.empty()) return parse_target(source.contract.target).backend;
  const std::string extension = extension_of(source.path);
  if (extension == ".cu") return Backend::cuda;
  if (extension == ".cpp" || extension == ".cc" || extension == ".cxx") return Backend::cpu;
  fail("{} ends with neither .cu nor .cpp; say what it is with --input-format cuda or cpp", source.path.string());
}

Target target_of(const PluginSource& source, const BuildPluginOptions& options) {
  const bool gpu = backend_of(source, options.input_format) == Backend::cuda;
  const std::string& own = source.contract.target;
  const std::string usual = !own.empty() ? own : (gpu ? "native" : "cpu");
  Target target = parse_target(options.arch_spec.empty() ? usual : options.arch_spec);
  if (gpu != (target.backend == Backend::cuda)) {
    fail("{} is {}, so it can't be built for {}; name a {} with --arch-spec, as in -a {}", source.path.string(),
         gpu ? "CUDA" : "C++", target.name, gpu ? "GPU" : "CPU", gpu ? "sm90" : "cpu");
  }
  const Target meant = own.empty() ? target : parse_target(own);
  if (meant.sm != target.sm || meant.cpu_level != target.cpu_level) {
    fail("{} has the target {} in its contract, so it can't be built for {}; generate it again for that",
         source.path.string(), own, target.name);
  }
  return target;
}

void rename(external::PluginName& name, const std::string& text) {
  const size_t colons = text.rfind("::");
  if (colons != std::string::npos) name.space = text.substr(0, colons);
  name.name = text.substr(colons == std::string::npos ? 0 : colons + 2);
  if (!external::is_identifier(name.name)) {
    fail("--plugin-name must be Name or NAMESPACE::Name, with letters, digits and '_' in the name, not '{}'", text);
  }
  if (!external::is_namespace(name.space)) {
    fail("--plugin-name takes letters, digits, '_', '-' and '.' in the namespace, not '{}'", name.space);
  }
}

}  // namespace

BuiltPlugin build_plugin(const BuildPluginOptions& options, Reporter& reporter) {
  PluginSource source = parse_plugin_source(options.source, map_file(options.source).text());
  if (!options.plugin_name.empty()) rename(source.contract.name, options.plugin_name);
  const Target target = target_of(source, options);
  check_outputs({options.output}, {options.source});
  const external::Plugin plugin =
      kernelgen::compile_plugin(source.contract, source.path, source.text, target, reporter);
  write_plugin_library(plugin, options.output);
  return {to_string(plugin.contract.name), plugin.contract.name.version, target.name, plugin.code.size()};
}

}  // namespace ingot
