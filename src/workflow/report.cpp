#include "workflow/report.h"

#include "base/file.h"
#include "io/paths.h"
#include "profiling/render_report.h"

namespace ingot {

void write_report(const ReportOptions& options, Reporter& reporter) {
  std::vector<std::filesystem::path> read = options.packages;
  if (!options.reference.empty()) read.push_back(options.reference);
  check_outputs({options.output}, read);
  write_file(options.output, render_report(options.packages, options.reference, reporter));
}

}  // namespace ingot
