#include <algorithm>

#include "compiler/codegen/attention_problem.h"
#include "compiler/codegen/gemm_problem.h"
#include "compiler/codegen/generators.h"

namespace ingot::codegen {

Candidate generate_attention_cpu(const Job& job) {
  const AttentionProblem problem(job);
  const int width = job.target().vector_bytes / 4;
  // The accumulators take half of the vector registers, of which AVX-512 and NEON have 32, and the others 16.
  const int64_t most = job.target().vector_bytes == 64 || job.target().processor == "aarch64" ? 4 : 2;
  const int64_t wanted = std::max<int64_t>(1, divide_up(job.tuned(problem.shared_queries()), width));
  const int64_t vectors = divide_up(wanted, divide_up(wanted, most));

  Source source = problem.source;
  source.constant("kWidth", width);
  source.constant("kVectors", vectors);
  return source.finish("cpu/attention.h", "Attention<Config>::run(args, first, end)",
                       {.label = problem.label(strformat("simd {}", vectors * width)),
                        .grid = {problem.key_heads * ceildiv(problem.shared_queries(), vectors * width), 1, 1}});
}

}  // namespace ingot::codegen
