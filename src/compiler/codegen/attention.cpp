// Generates FlashAttention kernels, and ranks their tilings.
#include "compiler/codegen/emitter.h"
#include "compiler/codegen/gemm_problem.h"
#include "compiler/codegen/generators.h"
#include "compiler/codegen/spelling.h"
#include "compiler/passes/storage.h"

namespace ingot::codegen {
namespace {

// Writes a function that returns the start of a row of the queries, the keys or the values.
void write_rows_of(const Job& job, Source& source, const Matrices& result, std::string_view name, int operand) {
  const ir::Value value = job.anchor().operands[operand];
  const Shape& shape = job.graph[value].shape;
  const std::vector<Expr> group = result.row_coordinates();
  const Expr head = floordiv(group[1], floordiv(result.group_shape[1], shape[1]));
  const passes::Access row =
      passes::look_through_views(job.graph, {value, {group[0], head, variable("row", shape[2]), 0}});
  const std::string pointer = source.pointer({row.value});
  source.config.line("INGOT_INLINE static const Operand* {}(const Args& args, Index group, Index row) {{", name);
  source.config.line("return {} + ({});", pointer, source.index(passes::storage_offset(job.graph, row)));
  source.config.line("}");
}

void write_bias(const Job& job, Source& source, const Matrices& result, const Expr& keys) {
  const bool biased = job.anchor().as<ir::Attention>()->biased;
  const int lanes = provably_multiple(keys, 2) ? 2 : 1;
  source.constant("kBiasLanes", biased ? lanes : 0);
  if (!biased) return;
  Emitter emitter(job, source, lanes);
  std::vector<Expr> at = result.row_coordinates();
  at.push_back(variable("chunk", floordiv(keys, lanes)) * lanes + emitter.lane());
  const CodeValue bias = emitter.value_at({job.anchor().operands[ir::Attention::kBias], at});
  source.config.line(
      "INGOT_INLINE static Vec<f32, kBiasLanes> bias(const Args& args, Index group, Index row, Index chunk) {");
  source.config.append(emitter.body);
  source.config.line("return {};", bias.varying ? bias.text : strformat("splat<kBiasLanes>({})", bias.text));
  source.config.line("}");
}

struct Tiling {
  bool wgmma;
  int warps;
  int block_n;  // The keys in one tile.
};

class Sizes {
 public:
  explicit Sizes(const Job& job)
      : job_(job), result_(job.anchor().shape, 2), keys_(job.graph[job.anchor().operands[ir::Attention::kKey]].shape) {}

  Expr blocks(const Tiling& t) const { return result_.groups * ceildiv(result_.rows, 16 * t.warps); }
  int num_stages(const Tiling& t) const { return keys_[2].highest() <= t.block_n ? 1 : 2; }

  // This must match how the kernel's Matmuls lay out the tiles.
  int shared_bytes(const Tiling& t) const {
    const auto row = [&](const Expr& width, int multiple) {
      return t.wgmma ? divide_up(width.value(), 64) * 128 : divide_up(width.value(), multiple) * multiple * 2 + 16;
    };
    const int64_t key = row(keys_[3], 16);
    return static_cast<int>(key * 16 * t.warps + (key + row(result_.columns, 32)) * num_stages(t) * t.block_n);
  }

  bool suits(const Tiling& t) const {
    if (t.wgmma && !job_.has(Feature::wgmma)) return false;
    // Registers hold the scores, their bias and the accumulators.
    const int64_t registers =
        t.block_n * (job_.anchor().as<ir::Attention>()->biased ? 2 : 1) / 2 + result_.columns.value() / 2;
    return shared_bytes(t) <= job_.target().shared_bytes_per_block && registers <= (t.wgmma ? 160 : 112) &&
           (t.block_n == 32 || 2 * keys_[2].highest() > t.block_n);
  }

  // The cost is roughly in cycles. An SM has four warp schedulers, so up to four warps take the time of one.
  int64_t cost(const Tiling& t) const {
    const int64_t waves = divide_up(job_.tuned(blocks(t)), job_.target().multiprocessors);
    const int64_t tile = 200 + int64_t{t.block_n} * (t.wgmma ? 7 : 12) + t.block_n * 8 / t.warps;
    // Few large blocks fit on an SM, so there are few others to hide their stalls.
    const int64_t crowding = waves == 1 ? 4 : 4 + (t.warps > 4 ? 2 : 0) + (t.block_n * num_stages(t) > 128 ? 2 : 0);
    return divide_up(waves * t.warps, 4) * divide_up(job_.tuned(keys_[2]), t.block_n) * tile * crowding;
  }

 private:
  const Job& job_;
  Matrices result_;
  const Shape& keys_;
};

}  // namespace

std::vector<Candidate> generate_attention(const Job& job, size_t most) {
  const ir::Node& node = job.anchor();
  const ir::Attention& attention = *node.as<ir::Attention>();
  const Shape& keys = job.graph[node.operands[ir::Attention::kKey]].shape;
  const Matrices result(node.shape, 2);

  Source common(job);
  common.config.line("using Operand = {};", type_name(job.formats.narrowed(node)));
  common.config.line("static constexpr f32 kScale = {};", literal(DType::f32, attention.scale));
  common.flag("kCausal", attention.causal);
  common.constant("kHeadDim", keys[3].value());
  common.constant("kValueDim", result.columns.value());
  common.size("keys", keys[2]);
  write_rows_of(job, common, result, "query", ir::Attention::kQuery);
  write_rows_of(job, common, result, "key", ir::Attention::kKey);
  write_rows_of(job, common, result, "value", ir::Attention::kValue);
  write_bias(job, common, result, keys[2]);
  write_epilogue(job, common, result, 8);

  const Sizes sizes(job);
  std::vector<Tiling> tilings{{true, 4, 64}, {true, 4, 128}, {true, 8, 64},  {true, 8, 128}, {true, 4, 256},
                              {true, 4, 32}, {false, 4, 64}, {false, 2, 64}, {false, 8, 64}, {false, 4, 32}};
  std::erase_if(tilings, [&](const Tiling& t) { return !sizes.suits(t); });
  std::vector<Candidate> candidates;
  for (const Tiling& t : cheapest(tilings, most, [&](const Tiling& tiling) { return sizes.cost(tiling); })) {
    Source source = common;
    source.constant("kWarps", t.warps);
    source.constant("kBlockN", t.block_n);
    source.constant("kNumStages", sizes.num_stages(t));
    const std::string_view instruction = t.wgmma ? "wgmma" : "mma";
    const std::string label =
        strformat("attention {} over {} keys{} {} {}x{}", to_string(node.shape), to_string(keys[2]),
                  attention.causal ? " causal" : "", instruction, 16 * t.warps, t.block_n);
    candidates.push_back(source.finish(strformat("cuda/attention_{}.cuh", instruction),
                                       "AttentionKernel<Config>::run(args)",
                                       {.label = label,
                                        .grid = {sizes.blocks(t), 1, 1},
                                        .threads = 32 * t.warps,
                                        .shared_bytes = sizes.shared_bytes(t)}));
  }
  return candidates;
}

}  // namespace ingot::codegen
