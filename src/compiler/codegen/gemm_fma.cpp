#include "compiler/codegen/gemm_problem.h"
#include "compiler/codegen/generators.h"

namespace ingot::codegen {
namespace {

// The fields are those of kernels/cuda/gemm_fma.cuh.
struct Tiling {
  int thread_rows;
  int thread_columns;
  int rows_each;
  int quads;
  int shares;
  int depth;

  int rows() const { return thread_rows * rows_each; }
  int columns() const { return 4 * thread_columns * quads; }
  int threads() const { return thread_rows * thread_columns * shares; }
  int sums() const { return 4 * rows_each * quads; }
  int stage_bytes() const { return 4 * (rows() * (depth + 4) + depth * columns()); }
  int partial_bytes() const { return shares > 1 ? 4 * shares * rows() * columns() : 0; }
};

// In cycles. Larger squares of sums load less for each product, and a processor needs twelve warps to be busy.
double cost(const GemmProblem& problem, const Tiling& t) {
  const int64_t tiles = problem.job.tuned(problem.tiles(t.rows(), t.columns()));
  const auto turns = static_cast<double>(divide_up(tiles, problem.job.target().multiprocessors));
  const auto depth = static_cast<double>(divide_up(problem.steps, t.depth) * t.depth);
  const double instructions = 1.1 + 2.0 / t.rows_each + 0.5 / t.quads + 12.0 / t.rows() + 4.0 / t.columns();
  const double stalls = t.shares > 1 || turns * t.threads() < 384 ? 1.22 : 1;
  const double products = depth * t.rows() * t.columns() / 128 * instructions * stalls;
  const double loads = depth * (t.rows() + t.columns()) / 8;
  return turns * (std::max(products, loads) + t.sums() * t.threads() / 12.0);
}

Candidate write(const GemmProblem& problem, const Tiling& t) {
  const Target& target = problem.job.target();
  const int resident = t.sums() > 64 || t.shares > 1 ? 1 : 384 / t.threads();
  const int fit = target.shared_bytes_per_block / t.stage_bytes();
  // Turing copies synchronously, and gains nothing from more than two.
  const int stages = problem.job.has(Feature::cp_async) ? std::clamp(fit / 2, 2, t.shares > 1 ? 4 : 3) : 2;

  Source source = problem.with_pointers();
  source.constant("kThreadRows", t.thread_rows);
  source.constant("kThreadColumns", t.thread_columns);
  source.constant("kRowsEach", t.rows_each);
  source.constant("kQuads", t.quads);
  source.constant("kShares", t.shares);
  source.constant("kDepth", t.depth);
  source.constant("kStages", stages);
  std::string label = strformat("fma {}x{} by {}x{}", t.rows(), t.columns(), t.rows_each, 4 * t.quads);
  if (t.shares > 1) label += strformat(" split {}", t.shares);
  return source.finish("cuda/gemm_fma.cuh", "GemmFma<Config>::run(args, block)",
                       {.label = problem.label(label),
                        .grid = {problem.tiles(t.rows(), t.columns()), 1, 1},
                        .threads = t.threads(),
                        .shared_bytes = std::max(stages * t.stage_bytes(), t.partial_bytes())},
                       resident);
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
