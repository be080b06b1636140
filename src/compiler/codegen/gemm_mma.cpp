#include "compiler/codegen/gemm_problem.h"
#include "compiler/codegen/generators.h"

namespace ingot::codegen {
namespace {

struct Tiling {
  int warp_rows;
  int warp_columns;
  int blocks;   // Of 16 rows, in a warp.
  int columns;  // In a warp.

  int tile_rows() const { return 16 * blocks * warp_rows; }
  int tile_columns() const { return columns * warp_columns; }
  int threads() const { return 32 * warp_rows * warp_columns; }
  int stage_bytes() const { return 128 * (tile_rows() + tile_columns()); }
};

// Cycles for each step: the longest of the products, the loads, and one step's latency.
double cost(const GemmProblem& problem, const Tiling& tiling) {
  const int64_t tiles = problem.job.tuned(problem.tiles(tiling.tile_rows(), tiling.tile_columns()));
  const auto turns = static_cast<double>(divide_up(tiles, problem.job.target().multiprocessors));
  const double products = tiling.tile_rows() * tiling.tile_columns() / 12.0;
  return turns * std::max(products, tiling.stage_bytes() / 28.0) + 150;
}

Candidate write(const GemmProblem& problem, const Tiling& tiling) {
  // Two blocks on a processor hide each other's barriers, if that leaves each enough stages. Turing copies
  // synchronously, and gains nothing from more than two.
  const Target& target = problem.job.target();
  const int fit = target.shared_bytes_per_block / tiling.stage_bytes();
  const int wanted = problem.job.has(Feature::cp_async) ? std::clamp(fit / 2, 3, 6) : 2;
  const auto stages = static_cast<int>(std::clamp<int64_t>(problem.steps + 1, 2, std::min(wanted, fit)));
  const int spare_registers = 120 - tiling.blocks * tiling.columns / 2;

  Source source = problem.with_pointers();
  source.constant("kWarpRows", tiling.warp_rows);
  source.constant("kWarpColumns", tiling.warp_columns);
  source.constant("kBlocks", tiling.blocks);
  source.constant("kColumns", tiling.columns);
  source.constant("kStages", stages);
  source.constant("kSlabsAhead", problem.fetch_cost.slabs_ahead(2 * tiling.blocks, spare_registers));
  return source.finish("cuda/gemm_mma.cuh", "GemmMma<Config>::run(args, block)",
                       {.label = problem.label(strformat("mma {}x{}", tiling.tile_rows(), tiling.tile_columns())),
                        .grid = {problem.tiles(tiling.tile_rows(), tiling.tile_columns()), 1, 1},
                        .threads = tiling.threads(),
                        .shared_bytes = stages * tiling.stage_bytes()});
}

}  // namespace

std::vector<Candidate> generate_gemm_mma(const GemmProblem& problem, size_t most) {
  const std::vector<Tiling> tilings{{4, 2, 2, 64}, {4, 1, 2, 64}, {2, 2, 2, 32},
                                    {4, 1, 1, 32}, {2, 2, 1, 32}, {2, 1, 1, 32}};
  std::vector<Candidate> candidates;
  for (const Tiling& tiling : cheapest(tilings, most, [&](const Tiling& t) { return cost(problem, t); })) {
    candidates.push_back(write(problem, tiling));
  }
  return candidates;
}

}  // namespace ingot::codegen
