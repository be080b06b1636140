// Generates one kernel for several small elementwise groups or Updates that don't depend on each other, such as a
// decoder's rotation of its queries and its writes to the cache. This is horizontal fusion: each part gets its own
// blocks.
#include <string>
#include <vector>

#include "compiler/codegen/generators.h"
#include "compiler/codegen/rows.h"

namespace ingot::codegen {
namespace {

constexpr int64_t kThreads = 128;

// Adds `run(args, item)` to the config, and returns the number of items.
Expr write_items(const Job& job, Source& source) {
  if (job.anchor().is<ir::Update>()) return write_update(job, source);
  const RowSchedule schedule = propose_row_schedules(job, 1)[0];
  write_row_config(job, source, schedule);
  source.config.line("INGOT_INLINE static void run(const Args& args, Index item) { row(args, nullptr, item); }");
  return schedule.rows();
}

}  // namespace

Candidate generate_bundle(const Job& job) {
  std::vector<const Group*> groups{&job.group};
  groups.insert(groups.end(), job.bundled.begin(), job.bundled.end());
  Source source(job);
  CodeBuffer dispatch;
  Expr first = 0;
  std::vector<std::string> labels;
  for (size_t i = 0; i < groups.size(); ++i) {
    const Job part = job.of(*groups[i]);
    source.config.line("struct Part{} {{", i);
    const Expr count = write_items(part, source);
    source.config.line("};");
    dispatch.line("if (const Index own = item - ({}); own >= 0 && own < {}) Part{}::run(args, own);",
                  source.index(first), source.index(count), i);
    first = first + ceildiv(count, kThreads) * kThreads;
    labels.push_back(
        strformat("{} {}", part.anchor().is<ir::Update>() ? "update" : "elementwise", to_string(part.group.domain)));
  }
  source.config.line("INGOT_INLINE static void run(const Args& args, Index item) {");
  source.config.append(dispatch);
  source.config.line("}");
  Candidate candidate = finish_items(job, source, "", first, kThreads);
  candidate.launch.label = join(labels, " and ");
  return candidate;
}

}  // namespace ingot::codegen
