#include "compiler/codegen/gemm_problem.h"
#include "compiler/codegen/generators.h"

namespace ingot::codegen {
namespace {

struct Tiling {
  int warps_m;
  int warps_n;
  int mma_tiles_m;  // A warp has this many MMA tiles of 16 rows.
  int warp_n;

  int block_m() const { return 16 * mma_tiles_m * warps_m; }
  int block_n() const { return warp_n * warps_n; }
  int threads() const { return 32 * warps_m * warps_n; }
  int stage_bytes() const { return 128 * (block_m() + block_n()); }
};

// The cost is in cycles for one step of the main loop: the longer of the MMAs and the loads, plus a step's latency.
double cost(const GemmProblem& problem, const Tiling& tiling) {
  const int64_t tiles = problem.job.tuned(problem.tiles(tiling.block_m(), tiling.block_n()));
  const auto waves = static_cast<double>(divide_up(tiles, problem.job.target().multiprocessors));
  const double mmas = tiling.block_m() * tiling.block_n() / 12.0;
  return waves * std::max(mmas, tiling.stage_bytes() / 28.0) + 150;
}

Candidate write(const GemmProblem& problem, const Tiling& tiling) {
  // Two blocks on an SM hide each other's barriers, as long as each still has enough stages. Without cp.async the
  // copies are synchronous, so more than two stages gain nothing.
  const Target& target = problem.job.target();
  const int fit = target.shared_bytes_per_block / tiling.stage_bytes();
  const int wanted = problem.job.has(Feature::cp_async) ? std::clamp(fit / 2, 3, 6) : 2;
  const auto stages = static_cast<int>(std::clamp<int64_t>(problem.steps + 1, 2, std::min(wanted, fit)));
  const int spare_registers = 120 - tiling.mma_tiles_m * tiling.warp_n / 2;

  Source source = problem.with_pointers();
  source.constant("kWarpsM", tiling.warps_m);
  source.constant("kWarpsN", tiling.warps_n);
  source.constant("kMmaTilesM", tiling.mma_tiles_m);
  source.constant("kWarpN", tiling.warp_n);
  source.constant("kNumStages", stages);
  source.constant("kSlabsAhead", problem.fetch_cost.slabs_ahead(2 * tiling.mma_tiles_m, spare_registers));
  return source.finish("cuda/gemm_mma.cuh", "GemmMma<Config>::run(args, block)",
                       {.label = problem.label(strformat("mma {}x{}", tiling.block_m(), tiling.block_n())),
                        .grid = {problem.tiles(tiling.block_m(), tiling.block_n()), 1, 1},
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
