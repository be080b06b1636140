#include "compiler/codegen/gemm_problem.h"
#include "compiler/codegen/generators.h"

namespace ingot::codegen {
namespace {

// The fields are those of kernels/cuda/gemm_fma.cuh.
struct Tiling {
  int threads_m;
  int threads_n;
  int thread_tile_m;
  int quads;
  int sliced_k;
  int block_k;

  int block_m() const { return threads_m * thread_tile_m; }
  int block_n() const { return 4 * threads_n * quads; }
  int threads() const { return threads_m * threads_n * sliced_k; }
  int accumulators() const { return 4 * thread_tile_m * quads; }
  int stage_bytes() const { return 4 * (block_m() * (block_k + 4) + block_k * block_n()); }
  int partial_bytes() const { return sliced_k > 1 ? 4 * sliced_k * block_m() * block_n() : 0; }
};

// The cost is in cycles. A larger register tile loads less for each FMA, and an SM needs twelve warps to be busy.
double cost(const GemmProblem& problem, const Tiling& t) {
  const int64_t tiles = problem.job.tuned(problem.tiles(t.block_m(), t.block_n()));
  const auto waves = static_cast<double>(divide_up(tiles, problem.job.target().multiprocessors));
  const auto k = static_cast<double>(divide_up(problem.steps, t.block_k) * t.block_k);
  const double instructions = 1.1 + 2.0 / t.thread_tile_m + 0.5 / t.quads + 12.0 / t.block_m() + 4.0 / t.block_n();
  const double stalls = t.sliced_k > 1 || waves * t.threads() < 384 ? 1.22 : 1;
  const double fmas = k * t.block_m() * t.block_n() / 128 * instructions * stalls;
  const double loads = k * (t.block_m() + t.block_n()) / 8;
  return waves * (std::max(fmas, loads) + t.accumulators() * t.threads() / 12.0);
}

Candidate write(const GemmProblem& problem, const Tiling& t) {
  const Target& target = problem.job.target();
  const int blocks_per_sm = t.accumulators() > 64 || t.sliced_k > 1 ? 1 : 384 / t.threads();
  const int fit = target.shared_bytes_per_block / t.stage_bytes();
  // Without cp.async the copies are synchronous, so more than two stages gain nothing.
  const int stages = problem.job.has(Feature::cp_async) ? std::clamp(fit / 2, 2, t.sliced_k > 1 ? 4 : 3) : 2;

  Source source = problem.with_pointers();
  source.constant("kThreadsM", t.threads_m);
  source.constant("kThreadsN", t.threads_n);
  source.constant("kThreadTileM", t.thread_tile_m);
  source.constant("kQuads", t.quads);
  source.constant("kSlicedK", t.sliced_k);
  source.constant("kBlockK", t.block_k);
  source.constant("kNumStages", stages);
  std::string label = strformat("fma {}x{} by {}x{}", t.block_m(), t.block_n(), t.thread_tile_m, 4 * t.quads);
  if (t.sliced_k > 1) label += strformat(" sliced-K {}", t.sliced_k);
  return source.finish("cuda/gemm_fma.cuh", "GemmFma<Config>::run(args, block)",
                       {.label = problem.label(label),
                        .grid = {problem.tiles(t.block_m(), t.block_n()), 1, 1},
                        .threads = t.threads(),
                        .shared_bytes = std::max(stages * t.stage_bytes(), t.partial_bytes())},
                       blocks_per_sm);
}

}  // namespace

std::vector<Candidate> generate_gemm_fma(const GemmProblem& problem, size_t most) {
  const std::vector<Tiling> tilings{{16, 8, 8, 3, 1, 16}, {16, 8, 8, 2, 1, 16}, {16, 8, 8, 1, 1, 16},
                                    {8, 8, 8, 2, 1, 16},  {16, 8, 8, 2, 2, 32}, {8, 8, 8, 2, 4, 32},
                                    {4, 8, 8, 2, 8, 64},  {8, 4, 8, 2, 8, 64},  {4, 4, 8, 2, 16, 64},
                                    {8, 8, 4, 1, 4, 64},  {4, 8, 4, 1, 8, 64},  {4, 4, 4, 1, 16, 128}};
  std::vector<Candidate> candidates;
  for (const Tiling& tiling : cheapest(tilings, most, [&](const Tiling& t) { return cost(problem, t); })) {
    candidates.push_back(write(problem, tiling));
  }
  return candidates;
}

}  // namespace ingot::codegen
