#include "compiler/kernelgen/compile_plugin.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/codegen/external.h"
#include "compiler/external/parameters.h"
#include "compiler/kernels/embedded.h"

namespace ingot::kernelgen {
namespace {

// Makes the compiler's messages name the user's file.
std::string line_directive(const std::filesystem::path& path) {
  std::string name = path.filename();
  const auto is_special = [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; };
  std::ranges::replace_if(name, is_special, '_');
  return strformat("#line 1 \"{}\"\n", name);
}

std::vector<std::string> kernels_of(const external::Contract& contract) {
  std::vector<std::string> names;
  for (const external::Variant& variant : contract.variants) {
    for (const external::LaunchSpec& launch : variant.launches) {
      if (std::ranges::count(names, launch.kernel) == 0) names.push_back(launch.kernel);
    }
  }
  return names;
}

}  // namespace

external::Plugin compile_plugin(const external::Contract& contract, const std::filesystem::path& path,
                                const std::string& source, const Target& target, Reporter& reporter) {
  const Toolchain toolchain(target, kernel_headers());
  const std::vector<std::string> names = kernels_of(contract);
  const std::string text = line_directive(path) + source;
  std::vector<std::string> sources;
  sources.reserve(names.size());
  for (const std::string& name : names) sources.push_back(codegen::source_for(text, name, target.backend));

  external::Plugin plugin{contract, {}, path};
  try {
    for (size_t i = 0; const Binary& binary : toolchain.compile(sources, reporter)) {
      const std::string& name = names[i++];
      external::signature_in_binary(binary.bytes.text(), name, target.backend);  // Refuses a wrong declaration.
      plugin.code[name] = {ir::ExternalCode::Language::binary, binary.bytes, requirements_of(target)};
    }
  } catch (const Error& error) {
    // The templates' configs may change between releases.
    const bool uses_templates = std::ranges::any_of(kernel_headers(), [&](const Header& header) {
      return source.find(strformat("#include \"{}\"", header.name)) != std::string::npos;
    });
    fail("{}: {}{}", path.string(), error.what(),
         uses_templates ? "\nIf an earlier release generated this source, run `ingot kernelgen` again." : "");
  }
  return plugin;
}

}  // namespace ingot::kernelgen
