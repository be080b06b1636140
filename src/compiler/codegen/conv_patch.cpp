// Generates Hopper's convolution from patches, which loads each pixel about once instead of once for each tap.
#include "compiler/codegen/generators.h"
#include "compiler/codegen/tensor_maps.h"
#include "compiler/codegen/wgmma_tiling.h"

namespace ingot::codegen {
namespace {

constexpr int kSide = 8;  // Of a tile, in pixels.
constexpr int64_t kMostPatchPixels = 256;
constexpr int64_t kMostTaps = 25;  // They are unrolled.

int64_t patch_extent(const ir::WindowAxis& axis) { return kSide + (axis.size - 1) * axis.dilation; }

struct Tiling {
  int columns;
  int warpgroups;
  int stages;
};

class PatchProblem {
 public:
  explicit PatchProblem(const GemmProblem& problem)
      : problem_(problem),
        image_(problem.result.row_shape),
        tiles_(image_[0] * ceildiv(image_[1], kSide) * ceildiv(image_[2], kSide)),
        width_(static_cast<int>(patch_extent(problem.window[1]))),
        height_(static_cast<int>(patch_extent(problem.window[0]))) {}

  // With as many warpgroups and stages as there is room and work for.
  std::optional<Tiling> fit(int columns) const {
    if (columns >= problem_.columns + 32 || column_tiles(columns) > problem_.job.target().multiprocessors) return {};
    const int64_t turns = turns_of(columns);
    for (int warpgroups = static_cast<int>(std::min<int64_t>(columns > 64 ? 3 : 4, turns)); warpgroups > 0;
         --warpgroups) {
      const int64_t patches = divide_up(turns, warpgroups) * problem_.channel_blocks.value();
      for (int64_t stages = std::min<int64_t>(3, patches); stages >= std::min<int64_t>(2, patches); --stages) {
        const Tiling tiling{columns, warpgroups, static_cast<int>(stages)};
        if (shared_bytes(tiling) <= problem_.job.target().shared_bytes_per_block) return tiling;
      }
    }
    return {};
  }

  Candidate write(const Tiling& tiling) const {
    const ir::Window& window = problem_.window;
    Source source = problem_.source;
    source.constant("kColumns", tiling.columns);
    source.constant("kWarpgroups", tiling.warpgroups);
    source.constant("kStages", tiling.stages);
    source.constant("kRowBytes", problem_.row_bytes());
    source.constant("kChannelBlocks", problem_.channel_blocks.value());
    source.constant("kPatchWidth", width_);
    source.constant("kPatchHeight", height_);
    source.constant("kPadLeft", window[1].pad_before);
    source.constant("kPadTop", window[0].pad_before);
    source.constant("kWindowWidth", window[1].size);
    source.constant("kDilationX", window[1].dilation);
    source.constant("kDilationY", window[0].dilation);
    source.size("images", image_[0]);
    source.size("height", image_[1]);
    source.size("width", image_[2]);
    source.flag("kBackwards", runs_backwards(problem_.job));
    const int registers = std::min(232, 512 / tiling.warpgroups);
    source.constant("kSlabsAhead", problem_.fetch_cost.slabs_ahead(2, registers - 64 - tiling.columns / 2));
    const std::string data = add_patch_map(problem_, width_, height_, source);
    const std::string weights = add_weights_map(problem_, tiling.columns, source);

    Candidate candidate =
        source.finish("cuda/conv_patch.cuh", strformat("ConvPatch<Config>::run(args, {}, {})", data, weights),
                      {.label = problem_.label(strformat("wgmma patches 64x{}", tiling.columns)),
                       .grid = {min(tiles_, peers(tiling.columns)) * column_tiles(tiling.columns), 1, 1},
                       .threads = 128 * tiling.warpgroups,
                       .shared_bytes = static_cast<int>(shared_bytes(tiling))});
    candidate.work = work_of(tiling);
    return candidate;
  }

  HopperWork work_of(const Tiling& t) const {
    HopperWork work = common_work(problem_);
    work.from_patches = 1;
    work.block_m = kSide * kSide;
    work.block_n = t.columns;
    work.waves = static_cast<double>(turns_of(t.columns));
    work.num_stages = t.stages;
    work.warpgroups = t.warpgroups;
    return work;
  }

 private:
  int64_t column_tiles(int columns) const { return divide_up(problem_.columns, columns); }
  int64_t peers(int columns) const { return problem_.job.target().multiprocessors / column_tiles(columns); }
  int64_t turns_of(int columns) const {
    return std::max<int64_t>(1, divide_up(problem_.job.tuned(tiles_), peers(columns)));
  }

  int64_t weight_bytes(const Tiling& t) const { return problem_.steps * t.columns * problem_.row_bytes(); }
  int64_t shared_bytes(const Tiling& t) const {
    const int64_t stage = divide_up(int64_t{width_} * height_ * problem_.row_bytes(), 1024) * 1024;
    return weight_bytes(t) + (stage + 8) * t.warpgroups * t.stages + 8;
  }

  const GemmProblem& problem_;
  const Shape& image_;  // The result's images, height and width.
  Expr tiles_;
  int width_;  // Of a patch.
  int height_;
};

}  // namespace

bool suits_conv_patch(const GemmProblem& problem) {
  const ir::Window& window = problem.window;
  return window.size() == 2 && window[0].stride == 1 && window[1].stride == 1 && problem.taps > 1 &&
         problem.taps <= kMostTaps && patch_extent(window[0]) * patch_extent(window[1]) <= kMostPatchPixels &&
         problem.result.groups == 1 && problem.job.fusion.weight[problem.weights] && !problem.outgrows_accumulators();
}

std::vector<Candidate> generate_conv_patch(const GemmProblem& problem, size_t most) {
  std::vector<Candidate> candidates;
  const PatchProblem patches(problem);
  std::vector<Tiling> tilings;
  for (const int columns : {32, 64, 96, 128}) {
    if (const std::optional<Tiling> tiling = patches.fit(columns)) tilings.push_back(*tiling);
  }
  for (const Tiling& tiling :
       cheapest(tilings, most, [&](const Tiling& t) { return nanoseconds(patches.work_of(t)); })) {
    candidates.push_back(patches.write(tiling));
  }
  return candidates;
}

}  // namespace ingot::codegen
