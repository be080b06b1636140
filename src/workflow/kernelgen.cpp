#include "workflow/kernelgen.h"

#include "base/error.h"
#include "base/file.h"
#include "io/paths.h"
#include "plugins/generated_source.h"
#include "plugins/plugin_candidate.h"

namespace ingot {

std::vector<GeneratedVariant> run_kernelgen(const KernelgenOptions& options, Reporter& reporter) {
  const CompileOptions engine{.target = parse_target(options.arch_spec),
                              .precision = parse_precision(options.precision)};
  if (is_quantized(engine.precision)) {
    fail("kernelgen takes fp32, tf32, fp16 or bf16; an fp16 plugin also suits an engine in {}", options.precision);
  }
  const ListedPlugin listed = read_candidate(options.candidate);
  check_outputs({options.output}, {options.candidate});
  check_not_edited(options.output);

  const GeneratedPlugin plugin = generate_plugin(listed, options.candidate.parent_path(), options.output, engine,
                                                 options.most_candidates, reporter);
  write_file(options.output, plugin.source);
  return plugin.variants;
}

}  // namespace ingot
