// Generates the kernel of an Update, which has a thread for each vector of the updates.
#include <algorithm>

#include "compiler/codegen/emitter.h"
#include "compiler/codegen/generators.h"
#include "compiler/passes/storage.h"

namespace ingot::codegen {

Expr write_update(const Job& job, Source& source) {
  const ir::Node& node = job.anchor();
  const Member& member = job.group.members[0];
  Shape vectors = job.group.domain;
  int lanes = vectors.empty() ? 1 : std::min(8, 16 / size_of(passes::storage_of(node).dtype));
  while (lanes > 1 && !provably_multiple(vectors.back(), lanes)) lanes /= 2;
  if (lanes > 1) vectors.back() = floordiv(vectors.back(), lanes);

  Emitter emitter(job, source, lanes);
  std::vector<Expr> point = ir::unflatten(variable("item", product(vectors)), vectors);
  if (lanes > 1) point.back() = point.back() * lanes + emitter.lane();
  emitter.move_to(point);
  const CodeValue value = emitter.value_at({node.operands[ir::Update::kUpdates], point});
  if (node.operands.size() > ir::Update::kIndices) {
    const CodeValue index = emitter.value_at({node.operands[ir::Update::kIndices], {point.begin(), point.end() - 1}});
    emitter.body.line("if ({} < 0) return;", index.text);
    emitter.body.line("[[maybe_unused]] const Index {} = {};", ir::Update::kIndex.substr(1), index.text);
  }
  emitter.store(member, value);

  source.config.line("INGOT_INLINE static void run(const Args& args, Index item) {");
  source.config.append(emitter.body);
  source.config.line("}");
  return product(vectors);
}

Candidate generate_update(const Job& job) {
  Source source(job);
  const Expr count = write_update(job, source);
  return finish_items(job, source, "update", count, job.on_gpu() ? 128 : 4096);
}

}  // namespace ingot::codegen
