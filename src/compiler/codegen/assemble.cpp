#include "compiler/codegen/assemble.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "compiler/codegen/arena.h"
#include "compiler/codegen/faults.h"
#include "compiler/codegen/weights.h"

namespace ingot::codegen {
namespace {

using ir::Value;

class Assembler {
 public:
  Assembler(Plan outline, std::span<const CompiledPiece> pieces)
      : plan_(std::move(outline)), pieces_(pieces), weights_(pieces.size()) {}

  Plan run(Reporter& reporter) && {
    add(plan_.steps);
    const auto is_segment = [](const Step& step) { return std::holds_alternative<step::Segment>(step.action); };
    if (std::ranges::all_of(plan_.steps, is_segment)) plan_.steps.clear();

    std::vector<Lifetime> lifetimes;
    for (const auto& entry : activations_) lifetimes.push_back(entry.second);
    const ArenaLayout arena = plan_arena(lifetimes, kBufferAlignment);
    size_t position = 0;
    for (const auto& entry : activations_) plan_.buffers[entry.first].offset = arena.offsets[position++];
    plan_.arena_size = arena.size;

    plan_.weights = Bytes::allocate(weights_size_);
    for (size_t i = 0; i < pieces_.size(); ++i)
      write_weights(pieces_[i].piece.graph, weights_[i], plan_.weights, reporter);
    return std::move(plan_);
  }

 private:
  int add_buffer(Buffer buffer) {
    plan_.buffers.push_back(buffer);
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  // Keeps a buffer alive until now.
  int use(int buffer) {
    if (plan_.buffers[buffer].space == Space::arena) {
      activations_.try_emplace(buffer, Lifetime{now_, now_, plan_.buffers[buffer].size}).first->second.last = now_;
    }
    return buffer;
  }

  void add(Steps& steps) {
    for (Step& step : steps) {
      ++now_;
      std::visit([&](auto& action) { this->add(action); }, step.action);
    }
  }

  void add(const step::Assign& /*assign*/) {}
  void add(const step::Read& read) { use(read.buffer); }

  void add(const step::Copy& copy) {
    use(copy.from);
    use(copy.to);
  }

  void add(step::Branch& branch) {
    use(branch.condition);
    add(branch.then);
    add(branch.otherwise);
  }

  // What comes into the loop must outlast every iteration, and a stack fills up over all of them.
  void add(step::Repeat& repeat) {
    const int start = now_;
    if (repeat.condition) use(*repeat.condition);
    for (const Step& step : repeat.body) {
      if (const auto* copy = std::get_if<step::Copy>(&step.action)) use(copy->to);
    }
    add(repeat.body);
    for (auto& [buffer, lifetime] : activations_) {
      if (lifetime.first <= start && lifetime.last >= start) lifetime.last = now_;
    }
  }

  void add(step::Segment& segment) {
    const size_t index = segment.first;
    const auto& [piece, fusion, kernels] = pieces_[index];
    buffers_.clear();
    for (size_t i = 0; i < piece.inputs.size(); ++i) buffers_[piece.graph.inputs[i]] = piece.inputs[i];
    for (size_t i = 0; i < piece.outputs.size(); ++i) buffers_[piece.graph.outputs[i].value] = piece.outputs[i];
    segment = {static_cast<int>(plan_.launches.size()), static_cast<int>(kernels.size())};
    const FaultDescriber faults(piece.graph, fusion, plan_.requirements);
    for (const CompiledKernel& kernel : kernels) {
      ++now_;
      Launch launch =
          with_buffers(kernel.candidate, [&](const Operand& operand) { return buffer_of(index, operand, faults); });
      const auto [known, added] = kernels_.emplace(kernel.candidate.source, plan_.kernels.size());
      if (added) plan_.kernels.push_back({kernel.candidate.entry, kernel.binary});
      launch.kernel = known->second;
      launch.origins = piece.in_model(std::move(launch.origins));
      plan_.launches.push_back(std::move(launch));
    }
    // One that nothing touches still needs a place.
    for (const int buffer : piece.outputs) use(buffer);
  }

  int buffer_of(size_t piece, const Operand& operand, const FaultDescriber& faults) {
    const ir::Graph& graph = pieces_[piece].piece.graph;
    if (operand.is_fault_word()) {
      plan_.faults.push_back(faults.describe(operand));
      return add_buffer({Space::fault, 4 * (std::ssize(plan_.faults) - 1), 4});
    }
    if (operand.role == Operand::Role::size) return use(pieces_[piece].piece.sizes.at(operand.value));
    if (!buffers_.contains(operand.value)) {
      const int64_t bytes = stored_bytes(graph[operand.value]);
      if (pieces_[piece].fusion.weight[operand.value]) {
        // In the order of their use, which is the order in which memory streams best.
        buffers_[operand.value] = add_buffer({Space::weights, weights_size_, bytes});
        weights_[piece].push_back({operand.value, weights_size_});
        weights_size_ += (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
      } else {
        INGOT_CHECK(operand.role == Operand::Role::written || bytes == 0);
        buffers_[operand.value] = add_buffer({Space::arena, 0, bytes});
      }
    }
    return use(buffers_[operand.value]);
  }

  Plan plan_;
  std::span<const CompiledPiece> pieces_;
  int now_ = 0;                              // Counts launches and steps, in the order in which they are written.
  std::map<std::string_view, int> kernels_;  // By source.
  std::map<Value, int> buffers_;             // Of the piece at hand.
  std::map<int, Lifetime> activations_;      // By buffer.
  std::vector<std::vector<PlacedWeight>> weights_;  // For each piece.
  int64_t weights_size_ = 0;
};

}  // namespace

int64_t stored_bytes(const ir::Node& node) {
  INGOT_CHECK(node.storage.has_value());
  // By the bounds, since a size may shrink as a dimension grows.
  Expr bytes = size_of(node.storage->dtype);
  for (const Expr& extent : node.shape) bytes = bytes * std::max<int64_t>(0, extent.highest());
  return bytes.value();
}

Plan assemble(Plan outline, std::span<const CompiledPiece> pieces, Reporter& reporter) {
  return Assembler(std::move(outline), pieces).run(reporter);
}

}  // namespace ingot::codegen
