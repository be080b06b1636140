// Generates the kernels of Table and Compact, whose threads decide where in the result they write.
#include "compiler/codegen/generators.h"
#include "compiler/codegen/source.h"

namespace ingot::codegen {
namespace {

std::string result_of(const Job& job, Source& source) {
  return source.pointer({job.group.anchor(), Operand::Role::written});
}

// Runs a statement for each `item` below `count`.
Candidate for_items(const Job& job, Source& source, std::string_view kind, const Expr& count,
                    const std::string& statement) {
  source.config.line("INGOT_INLINE static void run(const Args& args, Index item) {{ {}; }}", statement);
  return finish_items(job, source, kind, count, job.on_gpu() ? 256 : 4096);
}

}  // namespace

Candidate generate_empty_table(const Job& job) {
  Source source(job);
  return for_items(job, source, "empty table", floordiv(job.anchor().shape[0], 4),
                   strformat("store({} + 4 * item, splat<4>(kEmptySlot))", result_of(job, source)));
}

Candidate generate_table(const Job& job) {
  Source source(job);
  const ir::Value keys = job.anchor().operands[0];
  const std::string table = result_of(job, source);
  const std::string slots = source.index(job.anchor().shape[0]);
  return for_items(job, source, "fill table", job.graph[keys].shape[0],
                   strformat("insert_key({}, {}, {}, item)", table, slots, source.dense_pointer(keys)));
}

Candidate generate_compact(const Job& job) {
  constexpr int kThreads = 256;
  const ir::Node& node = job.anchor();
  Source source(job);
  const auto pointer = [&](std::string_view name, const std::string& value) {
    source.config.line("INGOT_INLINE static auto* {}(const Args& args) {{ return {}; }}", name, value);
  };
  pointer("keys", source.dense_pointer(node.operands[ir::Compact::kKeys]));
  pointer("counts", source.dense_pointer(node.operands[ir::Compact::kCounts]));
  pointer("result", result_of(job, source));
  source.size("capacity", node.shape[0]);
  source.constant("kWidth", ir::Compact::kWidth);
  Launch launch{.label = "compact " + to_string(node.shape),
                .grid = {job.graph[node.operands[ir::Compact::kCounts]].shape[0], 1, 1}};
  if (!job.on_gpu()) return source.finish("cpu/compact.h", "compact<Config>(args, first, end)", launch);
  source.constant("kThreads", kThreads);
  launch.threads = kThreads;
  return source.finish("cuda/compact.cuh", "compact<Config>(args, block)", launch);
}

}  // namespace ingot::codegen
