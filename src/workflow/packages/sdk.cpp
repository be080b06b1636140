#include "workflow/packages/sdk.h"

#include "base/error.h"
#include "base/prefix.h"
#include "runtime/requirements.h"
#include "workflow/packages/package_layout.h"

namespace ingot {

namespace fs = std::filesystem;

fs::path find_sdk() {
  fs::path sdk = installation_prefix() / "lib/ingot/sdk";
  if (!exists(sdk / layout::kDemo)) {
    fail(
        "the runtime that goes into packages is missing from {}; run the ingot that `make` or `cmake --install` "
        "installs, and when moving it take lib/ingot along",
        sdk.string());
  }
  return sdk;
}

std::optional<fs::path> find_sdk_binaries(std::string_view processor) {
  if (processor == host_processor()) return find_sdk();
  const fs::path folder = strformat("{}-{}", find_sdk().string(), processor);
  return exists(folder / layout::kDemo) ? std::optional(folder) : std::nullopt;
}

std::string how_to_get_runtime(std::string_view processor) {
  const char* cross = processor == "aarch64" ? "install g++-aarch64-linux-gnu and build Ingot again, or " : "";
  return strformat("{}run Ingot on an {} machine", cross, processor);
}

void copy_sdk(std::string_view processor, const fs::path& root) {
  try {
    copy(find_sdk(), root, fs::copy_options::recursive | fs::copy_options::skip_symlinks);
    if (processor != host_processor()) {
      const std::optional<fs::path> binaries = find_sdk_binaries(processor);
      INGOT_CHECK(binaries);
      copy(*binaries, root, fs::copy_options::recursive | fs::copy_options::overwrite_existing);
    }
    // Made here, since a wheel can't hold a link.
    create_symlink(fs::path(layout::kRuntime).filename(), root / layout::kRuntimeLink);
  } catch (const fs::filesystem_error& error) {
    fail("can't copy the runtime from {} to {}: {}", error.path1().string(), root.string(), error.code().message());
  }
}

}  // namespace ingot
