#include "plugins/plugin_source.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/api/plugin.h"
#include "io/text_file.h"

namespace ingot {
namespace {

constexpr std::string_view kOpening = "/* plugin_meta.yaml";
constexpr std::string_view kClosing = "*/";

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

}  // namespace ingot
