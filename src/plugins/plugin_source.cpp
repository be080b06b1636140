#include "plugins/plugin_source.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/codegen/external.h"
#include "compiler/external/contract_yaml.h"
#include "compiler/external/parameters.h"
#include "compiler/kernels/embedded.h"
#include "io/text_file.h"

namespace ingot {
namespace {

constexpr std::string_view kOpening = "/* plugin_meta.yaml";
constexpr std::string_view kClosing = "*/";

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

PluginSource parse_plugin_source(const std::filesystem::path& path, std::string_view bytes) {
  std::string text = decode_text(bytes, path.string(), "a source file");
  try {
    const size_t opening = text.find(kOpening);
    if (opening == std::string::npos && text.find("nvinfer1") != std::string::npos) {
      fail("it is a TensorRT plugin; keep its kernels, and see \"Porting a TensorRT plugin\" in docs/plugins.md");
    }
    if (opening == std::string::npos) fail("it has no contract, which is a comment that starts with '{}'", kOpening);
    const size_t start = opening + kOpening.size();
    const size_t end = text.find(kClosing, start);
    if (end == std::string::npos) fail("the comment that holds its contract never ends");
    if (text.find(kOpening, end) != std::string::npos) fail("it has two contracts; give each plugin its own file");
    const auto line = static_cast<int>(1 + std::ranges::count(std::string_view(text).substr(0, start), '\n'));
    external::Contract contract = external::parse_contract(text.substr(start, end - start), line);
    return {path, std::move(text), std::move(contract)};
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

std::string contract_comment(const external::Contract& contract) {
  const std::string yaml = external::to_yaml(contract);
  INGOT_CHECK(yaml.find(kClosing) == std::string::npos);
  return strformat("{}\n{}{}\n", kOpening, yaml, kClosing);
}

external::Plugin compile_plugin(const PluginSource& source, const Target& target, Reporter& reporter) {
  const Toolchain toolchain(target, kernel_headers());
  const std::vector<std::string> names = kernels_of(source.contract);
  const std::string text = line_directive(source.path) + source.text;
  std::vector<std::string> sources;
  sources.reserve(names.size());
  for (const std::string& name : names) sources.push_back(codegen::source_for(text, name, target.backend));

  external::Plugin plugin{source.contract, {}, source.path};
  try {
    for (size_t i = 0; const Binary& binary : toolchain.compile(sources, reporter)) {
      const std::string& name = names[i++];
      external::signature_in_binary(binary.bytes.text(), name, target.backend);  // Refuses a wrong declaration.
      plugin.code[name] = {ir::ExternalCode::Language::binary, binary.bytes, requirements_of(target)};
    }
  } catch (const Error& error) {
    fail("{}: {}", source.path.string(), error.what());
  }
  return plugin;
}

}  // namespace ingot
