#include "compiler/codegen/wgmma_tiling.h"

#include <algorithm>

namespace ingot::codegen {
namespace {

// Each block also takes 1 KiB of its processor's shared memory for the system.
constexpr int kReservedBytes = 1024;

int64_t tiles_of(const GemmProblem& problem, const WgmmaTiling& t) {
  return problem.groups * divide_up(problem.rows, int64_t{t.rows()} * t.pair) * t.pair *
         divide_up(problem.columns, t.columns) * t.split;
}

// Chooses the stages. Returns false if the tiling doesn't suit the problem.
bool complete(const GemmProblem& problem, WgmmaTiling& t) {
  const Target& target = problem.job.target();
  const int64_t tiles = tiles_of(problem, t);
  const int64_t processors = target.multiprocessors;
  const int64_t steps = divide_up(problem.steps, t.split);
  t.row_bytes = problem.row_bytes();
  t.carries = problem.outgrows_accumulators(t.split);
  if (t.sums() > (t.carries ? 96 * t.warpgroups : 128)) return false;
  if (t.columns >= problem.columns + 32 || (t.rows() > 64 && t.rows() >= problem.rows + 64)) return false;
  if (t.split > 1 && (problem.taps * problem.channel_blocks.lowest() < int64_t{2} * t.split || tiles > 2 * processors))
    return false;
  if (t.alternate && tiles <= processors) return false;
  if (t.pair > 1 && (problem.rows < int64_t{4} * t.rows() || steps < 4 || 2 * tiles < processors)) return false;

  // Half a processor leaves room for a second block: of this kernel, or of the next one, loading its weights.
  const bool one_small_tile = tiles <= processors && t.sums() <= 48 && t.split == 1;
  t.resident = t.warpgroups == 1 || one_small_tile ? 2 : 1;
  const int budget = (target.shared_bytes_per_block + kReservedBytes) / t.resident - kReservedBytes;
  const int64_t useful = steps * (t.split > 1 ? 1 : divide_up(tiles, processors * t.resident));
  t.stages = static_cast<int>(std::clamp<int64_t>(useful, 2, 12));
  while (t.stages > 2 && t.shared_bytes() > budget) --t.stages;
  return t.shared_bytes() <= budget && (t.stages > 2 || useful <= 2);
}

}  // namespace

HopperWork common_work(const GemmProblem& problem) {
  const int64_t elements = problem.groups * problem.rows * (problem.columns + problem.job.tuned(problem.channels));
  HopperWork work;
  work.row_bytes = problem.row_bytes();
  work.mma_steps_k = problem.slices();
  work.k_steps = static_cast<double>(problem.steps);
  work.memory_elements = static_cast<double>(elements) / (problem.quant ? 2 : 1);
  return work;
}

HopperWork work_of(const GemmProblem& problem, const WgmmaTiling& t) {
  const int64_t tiles = tiles_of(problem, t);
  const int64_t processors = problem.job.target().multiprocessors;
  HopperWork work = common_work(problem);
  work.block_m = t.rows();
  work.block_n = t.columns;
  work.k_steps = static_cast<double>(divide_up(problem.steps, t.split));
  work.waves = static_cast<double>(divide_up(tiles, processors));
  work.busy_share = static_cast<double>(std::min(tiles, processors)) / static_cast<double>(processors);
  work.num_stages = t.stages;
  work.warpgroups = t.warpgroups;
  work.blocks_per_sm = tiles > processors ? t.resident : 1;
  work.im2col = problem.window.empty() ? 0 : 1;
  work.ping_pong = t.alternate ? 1 : 0;
  work.multicast = t.pair;
  work.split_k = t.split;
  work.fp8_promotion = t.carries ? 1 : 0;
  return work;
}

int WgmmaTiling::spare_registers() const {
  // A block with one tile keeps track of less.
  if (warpgroups == 2 && resident == 2) return 112 - 36 - sums();
  constexpr int kBookkeeping = 64;
  return (trades_registers() ? 232 : 168) - kBookkeeping - sums() / (fetches_late() ? 2 : 1);
}

std::string to_string(const WgmmaTiling& t) {
  std::string text = strformat("wgmma {}x{}", t.rows(), t.columns);
  if (t.warpgroups == 2) text += t.alternate ? " alternating" : " shared";
  if (t.pair > 1) text += " paired";
  if (t.split > 1) text += strformat(" split {}", t.split);
  return text;
}

std::vector<WgmmaTiling> propose_wgmma_tilings(const GemmProblem& problem, size_t most) {
  std::vector<WgmmaTiling> tilings;
  const auto consider = [&](WgmmaTiling tiling) {
    if (complete(problem, tiling)) tilings.push_back(tiling);
  };
  for (const int columns : {32, 64, 96, 128, 192, 256}) {
    for (const int split : {1, 2, 4, 8}) {
      if (columns <= 128) consider({.columns = columns, .split = split});
    }
    if (columns == 64) consider({.warpgroups = 2, .columns = columns, .split = 4});
    if (columns <= 64) consider({.blocks = 2, .columns = columns});
    for (const int pair : {1, 2}) {
      consider({.warpgroups = 2, .columns = columns, .pair = pair});
      if (columns > 128) continue;
      consider({.warpgroups = 2, .blocks = 2, .columns = columns, .pair = pair});
      consider({.warpgroups = 2, .blocks = 2, .columns = columns, .alternate = true, .pair = pair});
    }
    if (columns >= 128) consider({.warpgroups = 2, .columns = columns, .alternate = true});
  }
  return cheapest(tilings, most, [&](const WgmmaTiling& tiling) { return nanoseconds(work_of(problem, tiling)); });
}

}  // namespace ingot::codegen
