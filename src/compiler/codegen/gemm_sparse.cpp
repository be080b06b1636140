#include "compiler/codegen/gemm_problem.h"
#include "compiler/codegen/generators.h"

namespace ingot::codegen {
namespace {

// The warps lie one below the other, so that a row is gathered once for all of a tile's columns.
struct Tiling {
  bool wgmma;
  int warps;
  int blocks;  // Of 16 rows, in a warp.
  int columns;
  int stages;

  int rows() const { return 16 * blocks * warps; }
  int stage_bytes() const { return 128 * (rows() + columns); }
};

Candidate write(const GemmProblem& problem, const Tiling& t) {
  Source source = problem.with_pointers();
  source.constant("kSources", problem.channels.value() / problem.data_shape.back().value());
  source.constant("kFeatures", problem.data_shape.back().value());
  source.flag("kWgmma", t.wgmma);
  source.constant("kWarpRows", t.warps);
  source.constant("kWarpColumns", 1);
  source.constant("kBlocks", t.blocks);
  source.constant("kColumns", t.columns);
  source.constant("kStages", t.stages);
  // The main loop is long, and more blocks on a processor hide its loads better than early ones would the epilogue's.
  source.constant("kSlabsAhead", 0);
  const std::string label =
      strformat("{} {}x{} by {} warps, {} stages", t.wgmma ? "wgmma" : "mma", t.rows(), t.columns, t.warps, t.stages);
  return source.finish("cuda/gemm_sparse.cuh", "GemmSparse<Config>::run(args, block)",
                       {.label = problem.label(label),
                        .grid = {problem.tiles(t.rows(), t.columns), 1, 1},
                        .threads = 32 * t.warps,
                        .shared_bytes = t.stages * t.stage_bytes()});
}

}  // namespace

std::vector<Candidate> generate_gemm_sparse(const GemmProblem& problem, size_t most) {
  const Target& target = problem.job.target();
  // wgmma would cut off a tf32 operand's low bits, not round them.
  const bool wgmma = problem.job.has(Feature::wgmma) && size_of(problem.format.operand) == 2;
  const int columns = problem.columns <= 32 ? 32 : (problem.columns <= 64 || !wgmma ? 64 : 128);
  // Turing copies synchronously, and gains nothing from more than two stages.
  const int stages = problem.job.has(Feature::cp_async) ? 3 : 2;
  const Tiling plain{false, 4, 2, std::min(columns, 64), stages};
  std::vector<Tiling> tilings{{wgmma, 8, 1, columns, stages}, {wgmma, 4, 1, columns, stages},
                              {wgmma, 4, 2, columns, stages}, {wgmma, 8, 2, columns, stages},
                              {wgmma, 8, 1, columns, 2},      {wgmma, 8, 1, columns, 4}};
  if (!wgmma) tilings = {{false, 4, 1, columns, stages}, {false, 8, 2, columns, stages}};
  std::erase_if(tilings, [&](const Tiling& t) { return t.stages * t.stage_bytes() > target.shared_bytes_per_block; });
  tilings.resize(std::min(tilings.size(), wgmma && most == 1 ? 1 : most - 1));
  if (tilings.size() < most) tilings.insert(wgmma ? tilings.end() : tilings.begin(), plain);

  std::vector<Candidate> candidates;
  for (const Tiling& tiling : tilings) candidates.push_back(write(problem, tiling));
  return candidates;
}

}  // namespace ingot::codegen
