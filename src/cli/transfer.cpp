#include <memory>

#include "base/format.h"
#include "cli/commands.h"
#include "package/extract.h"

namespace ingot::cli {
namespace {

Command extract_command() {
  const auto options = std::make_shared<ExtractOptions>();
  const Arguments arguments{
      {"PACKAGE", "", &options->package, "The .tgz file", true},
      {"MEMBER", "", &options->member, "One file or folder, by the end of its path [everything]"},
      {"-o,--output", "DIR", &options->folder, "Where to put it; nothing is written outside"},
  };
  const auto run = [options](Console& console) {
    for (const auto& path : extract(*options, console)) console.wrote(path);
    return 0;
  };
  return {.name = "extract",
          .summary = "Unpack a package, or one member of it",
          .example = "ingot transfer extract model.sm90.fp16.tgz lib/model.engine -o deploy",
          .arguments = arguments,
          .run = run};
}

}  // namespace

Command transfer_command() {
  return {.name = "transfer",
          .summary = "Get files out of a package",
          .example = "ingot transfer extract model.sm90.fp16.tgz -o deploy",
          .subcommands = {extract_command()}};
}

}  // namespace ingot::cli
