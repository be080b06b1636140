#include "plugins/plugin_library.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "base/shared_object.h"
#include "compiler/api/plugin.h"
#include "compiler/api/toolchain.h"
#include "ingot/plugin.h"
#include "package/sdk.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEntry = "ingot_get_plugin";
// The library that TensorRT's plugins link to, its namespace, and the functions by which it finds their creators.
constexpr std::array<std::string_view, 5> kSignsOfTensorRt{"libnvinfer", "nvinfer1", "getPluginRegistry",
                                                           "getPluginCreators", "setLoggerFinder"};

std::string string_literal(std::string_view bytes) {
  std::string text = "\"";
  for (const unsigned char c : bytes) {
    text += '\\';
    for (const int shift : {6, 3, 0}) text += static_cast<char>('0' + (c >> shift & 7));
  }
  return text + '"';
}

std::string library_source(const external::Plugin& plugin) {
  const Requirements& needs = plugin.code.begin()->second.needs;
  const std::string kernels = join(plugin.code, ",\n", [](const auto& entry) {
    const Bytes& code = entry.second.content;
    return strformat("{{{}, {}, {}}}", string_literal(entry.first), string_literal(code.text()), code.size());
  });
  return strformat(
      "#include \"ingot/plugin.h\"\n"
      "static const ingot_plugin_kernel kernels[] = {{{}}};\n"
      "static const ingot_plugin_info info = {{INGOT_PLUGIN_INTERFACE, {}, {{{}, {:d}, {}, {}, {}}}, kernels, {}}};\n"
      "const ingot_plugin_info* {}(void) {{ return &info; }}\n",
      kernels, string_literal(external::to_yaml(plugin.contract)), needs.sm, needs.exact_sm, needs.driver,
      string_literal(needs.processor), string_literal(needs.cpu_level), plugin.code.size(), kEntry);
}

// Loading runs a library's code, and crashes on one that is cut short, so the file is looked at first.
void check_is_plugin(const Bytes& file) {
  const std::string_view bytes = file.text();
  Elf64_Ehdr header{};
  if (!bytes.starts_with(ELFMAG) || bytes.size() < sizeof header) {
    const std::string_view kind = guess_file_kind(bytes);
    fail("it is {}; `ingot build-plugin` makes a plugin of a source file", kind.empty() ? "not a shared object" : kind);
  }
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.e_shoff > bytes.size() || uint64_t{header.e_shnum} * header.e_shentsize > bytes.size() - header.e_shoff) {
    fail("it is cut short");
  }
  const auto has = [&](std::string_view text) { return bytes.find(text) != std::string_view::npos; };
  if (has(kEntry)) return;
  if (std::ranges::any_of(kSignsOfTensorRt, has)) {
    fail(
        "it is a TensorRT plugin library, which only TensorRT can load; build its kernels with `ingot build-plugin`, "
        "as \"Porting a TensorRT plugin\" in docs/plugins.md shows");
  }
  fail("it has no function {}, so it is not a plugin of `ingot build-plugin`", kEntry);
}

external::Plugin copy_of(const ingot_plugin_info& info, const fs::path& path) {
  if (info.interface_version != INGOT_PLUGIN_INTERFACE) {
    fail("its interface has version {}, but this Ingot reads version {}; build it again from its source",
         info.interface_version, INGOT_PLUGIN_INTERFACE);
  }
  const ingot_plugin_target& target = info.target;
  const auto is_whole = [](const ingot_plugin_kernel& kernel) { return kernel.name && kernel.code; };
  if (!info.contract || !target.processor || !target.cpu_level || !info.kernels ||
      !std::all_of(info.kernels, info.kernels + info.kernel_count, is_whole)) {
    fail("its ingot_plugin_info has a null pointer");
  }
  const Requirements needs{.backend = target.sm == 0 ? Backend::cpu : Backend::cuda,
                           .processor = target.processor,
                           .cpu_level = target.cpu_level,
                           .sm = target.sm,
                           .exact_sm = target.exact_sm != 0,
                           .driver = target.driver};
  external::Plugin plugin{external::parse_contract(info.contract), {}, path};
  for (const ingot_plugin_kernel& kernel : std::span(info.kernels, info.kernel_count)) {
    const std::string_view code(static_cast<const char*>(kernel.code), kernel.size);
    plugin.code[kernel.name] = {ir::ExternalCode::Language::binary, Bytes::copy_of(code), needs};
  }
  return plugin;
}

}  // namespace

void write_plugin_library(const external::Plugin& plugin, const fs::path& path) {
  const fs::path include = find_sdk() / "include";
  const Bytes interface = map_file(include / "ingot/plugin.h");
  const Bytes visibility = map_file(include / "ingot/export.h");
  const std::array headers{Header{"ingot/plugin.h", interface.text()}, Header{"ingot/export.h", visibility.text()}};
  // The library is loaded by the machine that compiles models, so it is built for this CPU whatever its kernels are
  // for.
  const Toolchain toolchain(parse_target("cpu"), headers);
  Reporter silent;
  write_file(path, toolchain.compile(std::array{library_source(plugin)}, silent)[0].bytes.text());
}

external::Plugin load_plugin(const fs::path& path) {
  const Bytes file = map_file(path);
  try {
    check_is_plugin(file);
    // A worker keeps a task's plugins in $TMPDIR, which may be mounted noexec, and then the library is loaded from
    // memory. Otherwise it is loaded by its path, since only then does it find other libraries beside it.
    const SharedObject library = is_on_noexec_mount(path)
                                     ? load_shared_object(file.text())
                                     : SharedObject(dlopen(absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL), dlclose);
    void* entry = library ? dlsym(library.get(), kEntry) : nullptr;
    if (entry == nullptr) fail("{}", dlerror());
    const ingot_plugin_info* info = reinterpret_cast<decltype(&ingot_get_plugin)>(entry)();
    if (info == nullptr) fail("{} returned null", kEntry);
    return copy_of(*info, path);
  } catch (const Error& error) {
    fail("can't load the plugin {}: {}", path.string(), error.what());
  }
}

external::Plugins load_plugins(const std::vector<fs::path>& paths) {
  external::Plugins plugins;
  for (const fs::path& path : paths) {
    external::Plugin plugin = load_plugin(path);
    const external::PluginName& name = plugin.contract.name;
    for (const external::Plugin& other : plugins) {
      if (other.contract.name != name) continue;
      fail("{} and {} both offer version {} of {}", other.file, plugin.file, name.version, to_string(name));
    }
    plugins.push_back(std::move(plugin));
  }
  return plugins;
}

}  // namespace ingot
