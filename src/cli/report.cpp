#include "workflow/report.h"

#include <memory>

#include "cli/commands.h"

namespace ingot::cli {

Command report_command() {
  const auto options = std::make_shared<ReportOptions>();
  const Arguments arguments{
      {"PACKAGE", "", &options->packages, "Packages, each a .tgz or an unpacked folder", true},
      {"--reference", "FILE", &options->reference, "What prepare wrote, for the accuracy and torch's times"},
      {"-o,--output", "FILE", &options->output, "The page"},
  };
  const auto run = [options](Console& console) {
    write_report(*options, console);
    console.wrote(options->output);
    return 0;
  };
  return {
      .name = "report",
      .summary = "Write a page that shows where packages spend their time",
      .example = "ingot report model.sm90.fp32.tgz model.sm90.fp16.tgz --reference model.reference.npz -o report.html",
      .arguments = arguments,
      .run = run};
}

}  // namespace ingot::cli
