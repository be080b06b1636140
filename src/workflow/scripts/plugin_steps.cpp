#include "workflow/scripts/plugin_steps.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/file.h"
#include "base/process.h"
#include "io/shell.h"
#include "plugins/plugin_library.h"
#include "plugins/plugin_list.h"
#include "runtime/cuda/device.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using Built = PluginState::Built;

fs::path stem_of(const PreparedFiles& files, const std::string& name) {
  return files.onnx.parent_path() / "plugins" / name;
}

Built state_of(const ListedPlugin& listed, const fs::path& library, Reporter& reporter) {
  if (!exists(library)) return Built::no;
  try {
    const external::Contract contract = load_plugin(library).contract;
    const auto is_offered = [&](const ListedVariant& wanted) {
      return std::ranges::any_of(contract.variants, [&](const external::Variant& variant) {
        return variant.signature.empty() ? variant.inputs.size() == wanted.inputs.size() + wanted.weights
                                         : variant.signature == wanted.signature;
      });
    };
    return contract.name == listed.name && std::ranges::all_of(listed.variants, is_offered) ? Built::yes : Built::stale;
  } catch (const Error& error) {
    reporter.note(error.what());
    return Built::stale;
  }
}

// How the parts of a command are spelled. Each is text for the shell.
struct Spelling {
  std::string program;
  std::string arch;  // `arch` and `precision` are whole options, or empty.
  std::string precision;
  std::string extension;
  std::function<std::string(const fs::path&)> path;
};

std::vector<std::string> commands(const PreparedFiles& files, const std::vector<PluginState>& plugins,
                                  const Spelling& spelling) {
  const auto& [program, arch, precision, extension, path] = spelling;
  const std::string target = arch + precision;
  std::vector<std::string> lines;
  std::string offered;
  for (const PluginState& plugin : plugins) {
    const std::string stem = path(stem_of(files, plugin.stem));
    offered += strformat(" --custom-plugin {}.so", stem);
    if (plugin.built == Built::yes) continue;
    const fs::path candidate = files.onnx.parent_path() / "plugin_candidates" / (plugin.stem + ".pt2");
    lines.push_back(strformat("{} kernelgen compile {}{} -o {}.{}", program, path(candidate), target, stem, extension));
    lines.push_back(strformat("{0} build-plugin -s {1}.{2}{3} -o {1}.so", program, stem, extension, arch));
  }
  const std::string package = path(fs::path(files.onnx).replace_extension(".plugins.tgz"));
  lines.push_back(strformat("{} compile --onnx {} --npz {}{}{} -o {}", program, path(files.onnx), path(files.inputs),
                            target, offered, package));
  lines.push_back(strformat("{} verify {} {}", program, path(files.reference), package));
  return lines;
}

std::string native_extension() { return cuda::find_device() ? "cu" : "cpp"; }

}  // namespace

std::vector<PluginState> find_plugin_states(const PreparedFiles& files, Reporter& reporter) {
  std::vector<PluginState> states;
  for (const ListedPlugin& listed : read_plugin_list(files.plugins)) {
    PluginState state{to_string(listed.name), listed.name.name, listed.selectors};
    state.variants = listed.variants.size();
    for (const ListedVariant& variant : listed.variants) state.nodes += variant.nodes;
    state.built = state_of(listed, stem_of(files, state.stem).concat(".so"), reporter);
    states.push_back(std::move(state));
  }
  return states;
}

std::vector<std::string> remaining_commands(const PreparedFiles& files, const std::vector<PluginState>& plugins) {
  return commands(files, plugins, {"ingot", "", "", native_extension(), shell_path});
}

void write_kernelgen_script(const fs::path& script, const PreparedFiles& files,
                            const std::vector<PluginState>& plugins) {
  const fs::path folder = absolute(script).parent_path();
  const Spelling spelling{R"("$ingot")", R"( -a "$arch")", R"( -p "$precision")", "$source",
                          [&](const fs::path& path) { return shell_path(proximate(absolute(path), folder)); }};
  write_script(script, strformat(R"sh(#!/bin/sh
# Generates and builds the plugins that were missing, then compiles and verifies the model.
# Arguments: [ARCH_SPEC [PRECISION]]
set -eu
ingot={}
ingot=${{INGOT:-$ingot}} arch=${{1:-native}} precision=${{2:-fp32}}
case $arch in native) source={} ;; *cpu*) source=cpp ;; *) source=cu ;; esac
case $ingot in /*) ;; */*) ingot=$PWD/$ingot ;; esac
CDPATH='' cd -P -- "$(dirname -- "$0")"

{}
)sh",
                                 shell_path(executable_path()), native_extension(),
                                 join(commands(files, plugins, spelling), "\n")));
}

}  // namespace ingot
