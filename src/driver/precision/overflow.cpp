// After one overflow, all that follows is spoilt. So the fp16 engine only raises the suspicion, and a bf16 one, which
// stores the same tensors with fp32's range, shows them all at once.
#include "driver/precision/overflow.h"

#include <algorithm>

#include "base/error.h"
#include "driver/common/first_few.h"
#include "driver/precision/extremes.h"
#include "driver/precision/graph_queries.h"
#include "driver/precision/stand_in.h"
#include "runtime/watched_plan.h"

namespace ingot {
namespace {

struct Overflow {
  StoredTensor tensor;
  float peak = 0;  // Its largest magnitude.
};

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

// Where nothing overflows, this takes one run of the engine for each sample; or if the target is absent, of the same
// for the CPU. Once something does, tensors that come within a factor of two count too. Pinning them may bring others
// to light.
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

std::vector<Overflow> look_for_overflows(const Draft& draft) {
  const SampleSource samples = [&](const SampleVisitor& visit) {
    draft.samples()([&](const Sample& sample) { visit({sample.name, with_io_formats(sample.inputs, draft.formats)}); });
  };
  const Target& target = draft.options.target;
  try {
    return find_overflows(draft.graph, draft.options, draft.compiled, samples, draft.reporter);
  } catch (const Error& error) {
    // Compiling for another machine needs no C++ compiler on this one, nor a sample that runs.
    if (target.present) throw;
    const std::string kernel = find_gpu_kernel(draft.graph);
    const std::string reason =
        kernel.empty() ? strformat("this machine's CPU can't run the model: {}", error.what())
                       : strformat("{} runs only on a GPU; compile on {} to have it checked", kernel, target.name);
    if (draft.dataset && kernel.empty()) throw;
    if (draft.dataset) fail("--dataset can't be used to look for overflow here, since {}", reason);
    draft.reporter.note("overflow in fp16 is not ruled out, since " + reason);
    return {};
  }
}

// Names the first that is past the limit, rather than near it.
std::string describe(const ir::Graph& graph, const std::vector<Overflow>& found) {
  const auto past = std::ranges::find_if(found, [](const Overflow& one) { return one.peak > kLargestFp16; });
  const auto& [tensor, peak] = past != found.end() ? *past : found.front();
  const std::vector<int>& origins = tensor.weight || tensor.sources.empty() ? tensor.users : tensor.sources;
  const std::string_view part = tensor.weight ? "a weight" : (tensor.sources.empty() ? "the input" : "the result");
  return strformat("{} of {} reaches {:.3g}, and fp16 overflows past {:g}", part,
                   origins.empty() ? "the model" : ingot::describe(graph.origins[origins.back()]), peak, kLargestFp16);
}

}  // namespace

void avoid_overflow(Draft& draft) {
  const Target& target = draft.options.target;
  // An error budget is measured on the CPU if the target is absent, and that has no tf32.
  const bool measurable = target.present || !draft.report.max_error;
  const Precision wide = target.sm >= 80 && measurable ? Precision::tf32 : Precision::fp32;
  std::vector<int> widened;
  std::vector<Overflow> found = look_for_overflows(draft);
  const std::vector<Overflow> at_first = found;
  for (; !found.empty(); found = look_for_overflows(draft)) {
    const size_t before = widened.size();
    for (const Overflow& overflow : found) {
      for (const int origin : overflow.tensor.users) {
        if (draft.options.choices.pinned.emplace(origin, wide).second) widened.push_back(origin);
      }
    }
    if (widened.size() == before) break;
    draft.compile();
  }
  std::ranges::sort(widened);
  draft.record_widened(widened, wide, "overflow");
  if (!widened.empty()) {
    draft.reporter.note(strformat("{}, so these are kept in {}: {}", describe(draft.graph, at_first), name_of(wide),
                                  first_few(short_names(draft.graph, widened))));
  }
  if (!found.empty()) {
    draft.reporter.note(strformat("{}, but it stays in fp16{}", describe(draft.graph, found),
                                  draft.users_pins.empty() ? "; try -p bf16" : ", as --keep-precision asks"));
  }
}

}  // namespace ingot
