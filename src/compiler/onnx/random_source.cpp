#include "compiler/onnx/random_source.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "compiler/onnx/state.h"

namespace ingot::onnx {
namespace {

constexpr std::string_view kStateName = "ingot.random";
// A seed's stream is its bits, and these are the bits of NaNs, which no seed is.
constexpr int64_t kFirstUnseededStream = 0xffc00000;

}  // namespace

bool RandomSource::may_draw(const NodeProto& node) {
  const std::string_view name = node.op.domain.empty() ? node.op.name : "";
  // Dropout's third input turns training mode on.
  return name.starts_with("Random") || name == "Bernoulli" || name == "Multinomial" ||
         (name == "Dropout" && node.inputs.size() > 2);
}

void RandomSource::open() {
  state_ = add_state(graph_, builder_, {std::string(kStateName), DType::i64, {2}, std::nullopt});
}

void RandomSource::close() {
  if (!state_) return;
  if (draws_ > 0) {
    const Term next = *state_ + state_->positions(0);
    return graph_.outputs.push_back({std::string(kStateName), next.value(), /*state=*/true});
  }
  graph_.nodes[state_->value()].op = ir::Constant{Tensor(DType::i64, {2})};
  std::erase(graph_.inputs, state_->value());
  std::erase_if(graph_.state, [](const ir::StateVariable& variable) { return variable.name == kStateName; });
}

Term RandomSource::bits(const Shape& shape, std::optional<float> seed) {
  INGOT_CHECK(state_.has_value());
  const int64_t stream = seed ? std::bit_cast<uint32_t>(*seed) : kFirstUnseededStream + draws_;
  ++draws_;
  const Term draw = combine(MapOp::shift_left, state_->at(1), 32) + state_->like(stream);

  // This is the graph's arithmetic, which wraps, since the limits of loops may multiply to more than an Expr holds.
  Term iteration = state_->like(0.0);
  for (const Expr& counter : counters_) {
    const int64_t most = std::min<int64_t>(counter.highest(), INT32_MAX) + 1;
    iteration = iteration * state_->like(most) + state_->size_like(counter);
  }
  const Term own = state_->with(builder_.index(shape, ir::flatten(ir::coordinates(shape), shape)));
  const Term position = counters_.empty() ? own : iteration * state_->like(product(shape).highest()) + own;
  return state_->with(builder_.map(MapOp::philox, {state_->at(0).value(), draw.value(), position.value()}));
}

}  // namespace ingot::onnx
