#include "compiler/codegen/attention_problem.h"

#include "compiler/codegen/emitter.h"
#include "compiler/codegen/epilogue.h"
#include "compiler/codegen/spelling.h"
#include "compiler/passes/storage.h"

namespace ingot::codegen {

using enum ir::Attention::Operand;

AttentionProblem::AttentionProblem(const Job& job)
    : job(job),
      attention(*job.anchor().as<ir::Attention>()),
      query_shape(job.graph[job.anchor().operands[kQuery]].shape),
      key_shape(job.graph[job.anchor().operands[kKey]].shape),
      head_dim(key_shape[3].value()),
      value_dim(job.graph[job.anchor().operands[kValue]].shape[3].value()),
      key_heads(key_shape[0] * key_shape[1]),
      sharing(query_shape[1] == key_shape[1] ? 1 : floordiv(query_shape[1], key_shape[1])),
      source(job) {
  source.config.line("using Operand = {};", type_name(job.formats.attention_operand(job.graph, job.anchor())));
  source.config.line("static constexpr f32 kScale = {};", literal(DType::f32, attention.scale));
  source.config.line("static constexpr f32 kCap = {};", literal(DType::f32, attention.cap));
  source.flag("kCausal", attention.causal);
  source.constant("kHeadDim", head_dim);
  source.constant("kValueDim", value_dim);
  source.size("queries", query_shape[2]);
  source.size("keys", key_shape[2]);
  source.size("sharing", sharing);
  write_rows_of("query", kQuery);
  write_rows_of("key", kKey);
  write_rows_of("value", kValue);
  write_bias();
  write_bounds();
  write_epilogue(job, source, Matrices(job.anchor().shape, 2), 8);
}

std::vector<Expr> AttentionProblem::query_coordinates() const { return Matrices(query_shape, 2).row_coordinates(); }

void AttentionProblem::write_rows_of(std::string_view name, int operand) {
  const ir::Value value = job.anchor().operands[operand];
  const std::vector<Expr> query = query_coordinates();
  const Expr head = operand == kQuery ? query[1] : floordiv(query[1], sharing);
  const passes::Access row =
      passes::look_through_views(job.graph, {value, {query[0], head, variable("row", job.graph[value].shape[2]), 0}});
  const std::string pointer = source.pointer({row.value});
  source.config.line("INGOT_INLINE static const Operand* {}(const Args& args, Index group, Index row) {{", name);
  source.config.line("return {} + ({});", pointer, source.index(passes::storage_offset(job.graph, row)));
  source.config.line("}");
}

void AttentionProblem::write_bias() {
  const Expr& keys = key_shape[2];
  const int lanes = job.on_gpu() && provably_multiple(keys, 2) ? 2 : 1;
  source.constant("kBiasLanes", attention.biased ? lanes : 0);
  if (!attention.biased) return;
  Emitter emitter(job, source, lanes);
  std::vector<Expr> at = query_coordinates();
  at.push_back(variable("chunk", floordiv(keys, lanes)) * lanes + emitter.lane());
  const CodeValue bias = emitter.value_at({job.anchor().operands[kBias], at});
  source.config.line(
      "INGOT_INLINE static Vec<f32, kBiasLanes> bias(const Args& args, Index group, Index row, Index chunk) {");
  source.config.append(emitter.body);
  source.config.line("return {};", bias.varying ? bias.text : strformat("splat<kBiasLanes, f32>({})", bias.text));
  source.config.line("}");
}

void AttentionProblem::write_bounds() {
  source.flag("kBounded", attention.bounded);
  if (!attention.bounded) return;
  Emitter emitter(job, source, 1);
  std::vector<Expr> at = query_coordinates();
  at.emplace_back(0);
  std::vector<std::string> bounds;
  for (const int operand : {kLeading, kTrailing, kNonzero})
    bounds.push_back(emitter.value_at({job.anchor().operands[operand], at}).text);
  source.config.line("INGOT_INLINE static KeyRange bounds(const Args& args, Index group, Index row) {");
  source.config.append(emitter.body);
  source.config.line("return {{{}, keys(args) - {}, {} > 0}};", bounds[0], bounds[1], bounds[2]);
  source.config.line("}");
}

std::string AttentionProblem::label(std::string_view kernel) const {
  return strformat(
      "attention {} over {}{} keys{} {}", to_string(Shape{query_shape[0], query_shape[1], query_shape[2], value_dim}),
      attention.bounded ? "up to " : "", to_string(key_shape[2]), attention.causal ? " causal" : "", kernel);
}

}  // namespace ingot::codegen
