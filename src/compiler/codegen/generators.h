// One generator for each template in kernels/.
#pragma once

#include "compiler/codegen/candidate.h"

namespace ingot::codegen {

class GemmProblem;
class Source;

// Whether the kernel starts at the end of its tensors. When they are too large for the L2 cache, kernels take turns to,
// so that each first reads what the one before wrote last.
bool runs_backwards(const Job& job);

std::vector<Candidate> generate_rows(const Job& job, size_t most);
// Completes a kernel whose config has `run(args, item)` for each item below `count`, `together` in a block or a task.
Candidate finish_items(const Job& job, Source& source, std::string_view kind, const Expr& count, int64_t together);
Candidate generate_scan(const Job& job);
Candidate generate_scatter(const Job& job);
Candidate generate_merge(const Job& job);
// One launch empties a Table, and the next fills it.
Candidate generate_empty_table(const Job& job);
Candidate generate_table(const Job& job);
Candidate generate_compact(const Job& job);
std::vector<Candidate> generate_attention(const Job& job, size_t most);

std::vector<Candidate> generate_gemm_cpu(const GemmProblem& problem, size_t most);
std::vector<Candidate> generate_gemm_fma(const GemmProblem& problem, size_t most);
std::vector<Candidate> generate_gemm_mma(const GemmProblem& problem, size_t most);
std::vector<Candidate> generate_gemm_sparse(const GemmProblem& problem, size_t most);
// These two may give no candidate. The problem must be within TMA's limits, and suit the second.
std::vector<Candidate> generate_gemm_wgmma(const GemmProblem& problem, size_t most);
std::vector<Candidate> generate_conv_patch(const GemmProblem& problem, size_t most);
bool suits_conv_patch(const GemmProblem& problem);

}  // namespace ingot::codegen
