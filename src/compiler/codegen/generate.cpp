#include "compiler/codegen/gemm_problem.h"
#include "compiler/codegen/generators.h"
#include "compiler/passes/analysis.h"

namespace ingot::codegen {
namespace {

std::vector<Candidate> generate(const Job& job, size_t most) {
  if (job.anchor().is<ir::Attention>()) return generate_attention(job, most);
  if (job.anchor().is<ir::Scan>()) return {generate_scan(job)};
  if (job.anchor().is<ir::Scatter>()) return {generate_scatter(job)};
  if (job.anchor().is<ir::Merge>()) return {generate_merge(job)};
  if (job.anchor().is<ir::Table>()) return {generate_table(job)};
  if (job.anchor().is<ir::Compact>()) return {generate_compact(job)};
  // Made-up data is no table to time a search in.
  if (!job.anchor().is<ir::Gemm>()) return generate_rows(job, job.anchor().is<ir::Find>() ? 1 : most);

  const GemmProblem problem(job);
  if (!job.on_gpu()) return generate_gemm_cpu(problem, most);
  if (!problem.format.tensor_cores) return generate_gemm_fma(problem, most);
  if (problem.sources) return generate_gemm_sparse(problem, most);
  if (job.has(Feature::wgmma) && !problem.has_sizes_on_device()) {
    std::vector<Candidate> candidates = generate_gemm_wgmma(problem, most > 1 ? most - 1 : 1);
    if (!candidates.empty()) {
      if (most > 1) candidates.push_back(generate_gemm_mma(problem, 1)[0]);
      return candidates;
    }
  }
  return generate_gemm_mma(problem, most);
}

}  // namespace

int64_t Job::tuned(const Expr& size) const {
  return size.is_constant() ? size.value() : evaluate(size, passes::tuned_sizes(graph));
}

Launch with_buffers(const Candidate& candidate, const std::function<PointerArgument(const Operand&)>& memory_for) {
  Launch launch = candidate.launch;
  const auto resolve = [&](auto& argument) {
    const PointerArgument memory = memory_for(candidate.operands[argument.buffer]);
    argument.buffer = memory.buffer;
    argument.access = memory.access;
  };
  for (Argument& argument : launch.arguments) {
    if (auto* pointer = std::get_if<PointerArgument>(&argument)) resolve(*pointer);
    if (auto* map = std::get_if<TensorMapArgument>(&argument)) resolve(*map);
  }
  return launch;
}

bool is_short(const Job& job) {
  constexpr int64_t kMostElements = 2 << 20;
  return job.tuned(product(job.anchor().shape)) <= kMostElements;
}

bool runs_backwards(const Job& job) {
  constexpr int64_t kLeastElements = 4 << 20;
  const ir::Node& anchor = job.anchor();
  if (job.on_device(product(job.group.domain))) return false;
  int64_t elements = job.tuned(product(anchor.shape));
  if (!anchor.operands.empty()) elements = std::max(elements, job.tuned(product(job.graph[anchor.operands[0]].shape)));
  return job.on_gpu() && elements >= kLeastElements && (&job.group - job.fusion.groups.data()) % 2 == 1;
}

std::vector<std::vector<Candidate>> generate_launches(const Job& job, size_t most) {
  std::vector<std::vector<Candidate>> launches;
  if (job.anchor().is<ir::Table>()) launches.push_back({generate_empty_table(job)});
  launches.push_back(generate(job, most));
  return launches;
}

}  // namespace ingot::codegen
