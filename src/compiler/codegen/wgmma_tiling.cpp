#include "compiler/codegen/wgmma_tiling.h"

#include <cmath>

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

double together(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, 4);
  return std::pow(sum, 0.25);
}

// The constants from here on are a least-squares fit to the times of some 3,000 candidates on an H100, as `--dump`
// lists them. A product takes as long as the tensor cores need, or as long as reading its operands from shared memory.
double product_nanoseconds(const GemmProblem& problem, int rows, int columns) {
  return 0.54 * rows / 64 * std::max(2.0 * columns, 64.0 + columns) * problem.slices() / 4;
}

double epilogue_nanoseconds(int rows, int columns) { return 66 + 7.28 * rows * columns / 128; }

double memory_nanoseconds(const GemmProblem& problem) {
  const int64_t elements = problem.groups * problem.rows * (problem.columns + problem.job.tuned(problem.channels));
  return 0.00067 * static_cast<double>(elements) / (problem.quant ? 2 : 1);
}

double nanoseconds(const GemmProblem& problem, const WgmmaTiling& t) {
  const int64_t tiles = tiles_of(problem, t);
  const int64_t processors = problem.job.target().multiprocessors;
  const auto turns = static_cast<double>(divide_up(tiles, processors));
  const auto steps = static_cast<double>(divide_up(problem.steps, t.split));
  const double busy_share = static_cast<double>(std::min(tiles, processors)) / static_cast<double>(processors);
  const double rows = t.rows();
  const double weight_rows = static_cast<double>(t.columns) / t.pair;
  const bool two_blocks = t.resident > 1 && turns > 1;

  const double products = product_nanoseconds(problem, t.rows(), t.columns);
  const double copies = rows * (problem.window.empty() ? 0.79 : 1.01) + 0.24 * weight_rows;
  const double cache = 1.52 * (rows + weight_rows) * busy_share * t.row_bytes / 128;
  const double latency = steps > t.stages ? 373.0 / (t.stages * (two_blocks ? 2 : 1) - 1) : 0;
  const double carry = t.carries ? 100 : 0;
  const double loop = steps * together({products + carry, copies, cache, latency}) * (t.pair > 1 ? 1.13 : 1);
  const double epilogue = epilogue_nanoseconds(t.rows() / t.split, t.columns);
  const double work =
      t.alternate || two_blocks ? turns * together({loop, 1.34 * epilogue}) + epilogue : turns * (loop + epilogue);

  double clusters = t.pair > 1 ? 530 : 0;
  if (t.split > 1) clusters += 240 + 9.2 * t.columns * t.warpgroups;
  // Large clusters can't use every processor, since they must fit within its group of 16 or so.
  if (t.split > 2 && busy_share > 0.91) clusters += 630;
  return together({work, memory_nanoseconds(problem)}) + clusters;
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
  return cheapest(tilings, most, [&](const WgmmaTiling& tiling) { return nanoseconds(problem, tiling); });
}

}  // namespace ingot::codegen
