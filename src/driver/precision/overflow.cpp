// After one overflow, all that follows is spoilt. So the fp16 engine only raises the suspicion, and a bf16 one, which
// stores the same tensors with fp32's range, shows them all at once.
#include "driver/precision/overflow.h"

#include <algorithm>

#include "driver/common/held_notes.h"
#include "driver/precision/extremes.h"
#include "driver/precision/stand_in.h"
#include "runtime/watched_plan.h"

namespace ingot {
namespace {

using Filter = std::function<bool(const StoredTensor&)>;
using Look = std::function<void(const StoredTensor&, const Extremes&)>;  // May get a tensor in several pieces.

bool is_kept_as(const StoredTensor& tensor, DType to) { return tensor.stored == to && tensor.dtype == DType::f32; }

void watch(const Compilation& compiled, const SampleSource& samples, const Filter& wanted, const Look& look) {
  const Plan& plan = compiled.plan;
  for (const StoredTensor& tensor : compiled.tensors) {
    if (!tensor.weight || !wanted(tensor)) continue;
    const Buffer& buffer = plan.buffers[tensor.buffer];
    look(tensor, find_extremes(plan.weights.span().subspan(buffer.offset, buffer.size), tensor.stored));
  }
  WatchedPlan watched(plan);
  samples([&](const Sample& sample) {
    watched.run(sample.inputs, [&](int launch, const SymbolValues& sizes) {
      const auto first = std::ranges::lower_bound(compiled.tensors, launch, {}, &StoredTensor::launch);
      const auto end = std::ranges::upper_bound(compiled.tensors, launch, {}, &StoredTensor::launch);
      for (const StoredTensor& tensor : std::span(first, end)) {
        if (tensor.weight || !wanted(tensor)) continue;
        const int64_t bytes = std::max<int64_t>(0, evaluate(tensor.count, sizes)) * size_of(tensor.stored);
        watched.peek(tensor.buffer, bytes,
                     [&](std::span<const std::byte> piece) { look(tensor, find_extremes(piece, tensor.stored)); });
      }
    });
  });
}

enum class Symptom : uint8_t { none, infinity, nan };

struct Stop {
  Symptom symptom = Symptom::none;
};

// It stops at the first, since a loop might never end after it.
Symptom first_symptom(const Compilation& compiled, const SampleSource& samples) {
  // Other tensors, which include the outputs, matter only for the NaN of a softmax whose whole row was let pass.
  bool let_pass = false;
  const auto wanted = [&](const StoredTensor& tensor) {
    return is_kept_as(tensor, DType::f16) || (let_pass && !tensor.weight && is_float(tensor.stored));
  };
  try {
    watch(compiled, samples, wanted, [&](const StoredTensor& tensor, const Extremes& seen) {
      const bool clipped = tensor.weight && std::max(seen.highest, -seen.lowest) == kLargestFp16;
      const bool infinite = seen.plus_infinity || (seen.minus_infinity && !tensor.feeds_softmax);
      if (is_kept_as(tensor, DType::f16) && (clipped || infinite)) throw Stop{Symptom::infinity};
      if (seen.nan) throw Stop{Symptom::nan};
      let_pass |= seen.minus_infinity;
    });
  } catch (const Stop& stop) {
    return stop.symptom;
  }
  return Symptom::none;
}

CompileOptions in_bf16(CompileOptions options) {
  options.precision = Precision::bf16;
  options.choices.ranges.clear();
  std::erase_if(options.choices.pinned, [](const auto& pin) { return pin.second == Precision::fp16; });
  return options;
}

// A GPU's fused attention, for one, never stores its scores as the CPU's does.
bool is_stored_in_fp16(const StoredTensor& tensor, const Compilation& compiled) {
  return std::ranges::any_of(compiled.tensors, [&](const StoredTensor& other) {
    const auto share = [](const auto& a, const auto& b) { return std::ranges::find_first_of(a, b) != a.end(); };
    if (!is_kept_as(other, DType::f16) || other.weight != tensor.weight) return false;
    return tensor.weight || tensor.sources.empty() ? share(other.users, tensor.users)
                                                   : share(other.sources, tensor.sources);
  });
}

struct Reach {
  StoredTensor tensor;
  Extremes seen;
};

// Of the model's float32 tensors that a wide engine stores in that type.
std::vector<Reach> reaches_in(const Compilation& wide, DType stored, const SampleSource& samples) {
  std::vector<Reach> reaches;
  for (const StoredTensor& tensor : wide.tensors) reaches.push_back({tensor});
  const auto wanted = [&](const StoredTensor& tensor) { return is_kept_as(tensor, stored); };
  watch(wide, samples, wanted, [&](const StoredTensor& tensor, const Extremes& seen) {
    reaches[&tensor - wide.tensors.data()].seen.include(seen);
  });
  return reaches;
}

std::vector<Overflow> too_large(const std::vector<Reach>& reaches, const Compilation& compiled, Symptom symptom) {
  const auto find = [&](bool masks_count) {
    std::vector<Overflow> found;
    for (const auto& [tensor, seen] : reaches) {
      const float peak = std::max(seen.highest, masks_count || !tensor.feeds_softmax ? -seen.lowest : 0);
      if (peak > kLargestFp16 / 2 && is_stored_in_fp16(tensor, compiled)) found.push_back({tensor, peak});
    }
    return found;
  };
  // A softmax minds minus infinity only if a row has nothing else.
  const std::vector<Overflow> found = find(false);
  return found.empty() && symptom == Symptom::nan ? find(true) : found;
}

}  // namespace

std::vector<Overflow> find_overflows(const ir::Graph& graph, const CompileOptions& options, const Compilation& compiled,
                                     const SampleSource& samples, Reporter& reporter) {
  if (std::ranges::none_of(compiled.tensors, [](const auto& one) { return is_kept_as(one, DType::f16); })) return {};
  HeldNotes unheard(reporter);
  const CompileOptions trial = trial_engine(graph, options);
  reporter.progress("looking for overflow", 0, 0);
  const Symptom symptom = options.target.present ? first_symptom(compiled, samples)
                                                 : first_symptom(compile_in_full(graph, trial, unheard), samples);
  if (symptom == Symptom::none) return {};

  std::vector<Reach> reaches = reaches_in(compile_in_full(graph, in_bf16(trial), unheard), DType::bf16, samples);
  std::vector<Overflow> found = too_large(reaches, compiled, symptom);
  // The lowest float32, which masks often use, is infinite in bf16 too.
  const auto is_infinite = [](const Reach& reach) { return reach.seen.plus_infinity || reach.seen.minus_infinity; };
  if (found.empty() && std::ranges::any_of(reaches, is_infinite)) {
    reaches = reaches_in(compile_in_full(graph, exact_engine(options.target), unheard), DType::f32, samples);
    found = too_large(reaches, compiled, symptom);
  }
  return found;
}

}  // namespace ingot
