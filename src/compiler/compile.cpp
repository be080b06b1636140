#include "compiler/compile.h"

#include <algorithm>
#include <map>

#include "base/file.h"
#include "base/format.h"
#include "base/version.h"
#include "compiler/codegen/assemble.h"
#include "compiler/codegen/external.h"
#include "compiler/codegen/place_concats.h"
#include "compiler/codegen/verify_memory.h"
#include "compiler/codegen/work.h"
#include "compiler/kernels/embedded.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/quantize.h"
#include "compiler/pipeline.h"
#include "compiler/tuning/race_branches.h"
#include "compiler/tuning/tuner.h"

namespace ingot {
namespace {

// Writes the stages that --dump asks for, numbered in order.
class Dump {
 public:
  explicit Dump(std::optional<std::filesystem::path> folder) : folder_(std::move(folder)) {}

  template <class Describe>
  void stage(std::string_view name, Describe describe) {
    if (folder_) file(strformat("{:02}-{}.txt", stages_++, name), describe());
  }
  void file(const std::string& name, std::string_view text) const {
    if (folder_) write_file(*folder_ / name, text);
  }

 private:
  std::optional<std::filesystem::path> folder_;
  int stages_ = 0;
};

ir::Graph run_passes(ir::Graph graph, const passes::Formats& formats, const passes::WeightUses& uses, Dump& dump) {
  const auto step = [&](std::string_view name, ir::Graph result) {
    graph = std::move(result);
    dump.stage(name, [&] { return to_string(graph); });
    verify(graph);
  };
  // This goes first because the patterns below compare values, so equal nodes must be one node and scalars folded.
  step("simplify", passes::simplify(graph));
  // The passes below recognise a quantised layer by its operands, so the scales must be behind it by then.
  step("factor_out_scales", passes::factor_out_scales(graph, formats));
  // This folds the scales that were just combined, and merges the roundings that sibling layers share.
  step("simplify", passes::simplify(graph));
  // This needs the softmax and both matmuls as the model spelled them, so it comes before any of them is lowered.
  step("recognize_attention", passes::recognize_attention(graph, formats));
  // This looks for Conv, so it comes before a depthwise convolution is decomposed and before weights are packed.
  step("fold_scales", passes::fold_scales(graph, uses));
  // This comes after attention has absorbed the scaling of Q and K, since an elementwise user keeps a matmul apart.
  step("merge_sibling_matmuls", passes::merge_sibling_matmuls(graph, formats, uses));
  // No pass below looks for the composites that this takes apart, and merging may have made a thin matmul wide enough.
  step("decompose_unsupported", passes::decompose_unsupported(graph, formats));
  // This tidies the decompositions' broadcasts. It must be the last, since it would remove the copy that widening adds.
  step("simplify", passes::simplify(graph));
  // This comes after the decompositions, which make reductions of their own.
  step("split_long_reductions", passes::split_long_reductions(graph, formats));
  // This turns one Conv into another, so it needs the folded weights and must come before lower_to_gemm.
  step("widen_thin_convolutions", passes::widen_thin_convolutions(graph, formats));
  // Sort has no kernel. Lowering it late keeps its long chain of Merges out of the passes above.
  step("lower_ordered", passes::lower_ordered(graph));
  // This comes after the other lowerings, because packing the weights hides the shapes that the other passes match.
  step("lower_to_gemm", passes::lower_to_gemm(graph, formats));
  // This follows the last simplify, which would remove the copy that marks the packed table.
  step("tie_embeddings", passes::tie_embeddings(graph, formats, uses));
  // Storage comes last, since it is chosen for the tensors that kernels will really see. Precision and layout both flow
  // forwards from the Gemms, and only once both are known can one tell where a kernel needs a copy.
  step("choose_precision", passes::choose_precision(graph, formats));
  step("choose_layout", passes::choose_layout(graph));
  step("assign_buffers", passes::assign_buffers(graph, formats));
  return graph;
}

void note_missing_tensor_cores(const passes::Formats& formats, Reporter& reporter) {
  if (formats.precision == Precision::fp32 || is_quantized(formats.precision) ||
      formats.has_tensor_cores(formats.precision))
    return;
  if (formats.target.backend == Backend::cpu && formats.precision != Precision::tf32) return;
  reporter.note(strformat("{} has no {} tensor cores, so matrices are multiplied in fp32", formats.target.name,
                          name_of(formats.precision)));
}

std::map<int, Precision> pins_within(const Piece& piece, const std::map<int, Precision>& pinned) {
  std::map<int, Precision> own;
  for (int origin = 0; origin < std::ssize(piece.origins); ++origin) {
    if (const auto pin = pinned.find(piece.origins[origin]); pin != pinned.end()) own.emplace(origin, pin->second);
  }
  return own;
}

bool tunes(const CompileOptions& options) {
  return options.target.backend == Backend::cuda && options.target.present && options.tune;
}

// Takes a piece as far as the choice of its kernels, which have no binaries yet.
codegen::CompiledPiece choose_kernels(Piece piece, const passes::WeightUses& uses, const CompileOptions& options,
                                      const Toolchain& toolchain, Dump& dump, Reporter& reporter) {
  const Target& target = options.target;
  const std::map<int, Precision> pinned = pins_within(piece, options.choices.pinned);
  passes::Formats formats{target, options.precision, pinned};
  if (!options.allow_wgmma) formats.target.features = target.features.without({Feature::wgmma});
  piece.graph = run_passes(std::move(piece.graph), formats, uses, dump);
  piece.graph = codegen::place_concats(std::move(piece.graph), formats);
  const ir::Graph& graph = piece.graph;
  dump.stage("place_concats", [&] { return to_string(graph); });
  codegen::verify_placement(graph);
  codegen::Fusion fusion = codegen::fuse(graph);
  dump.stage("fuse", [&] { return to_string(graph, fusion); });
  verify(graph, fusion);

  std::vector<codegen::Job> jobs;
  std::vector<tuning::Choices> choices;
  for (const codegen::Group& group : fusion.groups) {
    if (product(graph[group.anchor()].shape) == 0) continue;
    const codegen::Job job{graph, fusion, group, formats, options.check_ranges};
    if (job.anchor().is<ir::External>()) {
      for (codegen::Candidate& launch : generate_external(job, toolchain)) {
        jobs.push_back(job);
        choices.push_back({std::move(launch)});
      }
      continue;
    }
    for (tuning::Choices& candidates : codegen::generate_launches(job, tunes(options) ? options.most_candidates : 1)) {
      for (codegen::Candidate& candidate : candidates) {
        candidate.launch.origins = origins_of(graph, fusion, group);
        candidate.launch.workload = workload_of(job);
      }
      jobs.push_back(job);
      choices.push_back(std::move(candidates));
    }
  }
  dump.stage("work", [&] { return join(jobs, "", codegen::describe_work); });
  tuning::Tuned tuned = tuning::tune(graph, choices, target, toolchain, reporter);
  dump.stage("tune", [&] { return tuned.log; });

  codegen::CompiledPiece result{std::move(piece), std::move(fusion)};
  bool follows_unaware = false;
  for (codegen::Candidate& winner : tuned.winners) {
    // An external kernel that knows nothing of dependent launch has ordinary edges on both sides.
    const bool unaware = winner.is_external() && !winner.launch.dependent;
    if (std::exchange(follows_unaware, unaware)) winner.launch.dependent = false;
    result.kernels.push_back({std::move(winner)});
  }
  return result;
}

// Compiles each distinct source once. They are numbered as the plan's kernels will be.
void build(std::vector<codegen::CompiledPiece>& pieces, const Toolchain& toolchain, bool gpu, const Dump& dump,
           Reporter& reporter) {
  std::vector<codegen::CompiledKernel*> kernels;
  for (codegen::CompiledPiece& piece : pieces) {
    for (codegen::CompiledKernel& kernel : piece.kernels) kernels.push_back(&kernel);
  }
  std::map<std::string, size_t> numbers;
  std::vector<Binary> binaries;
  std::vector<std::string> sources;
  const auto name = [](size_t number, std::string_view type) { return strformat("kernels/{:03}.{}", number, type); };
  for (const codegen::CompiledKernel* kernel : kernels) {
    const codegen::Candidate& candidate = kernel->candidate;
    if (!numbers.emplace(candidate.source, binaries.size()).second) continue;
    dump.file(name(binaries.size(), gpu ? "cu" : "cpp"), candidate.source);
    binaries.push_back({candidate.binary});
    if (!candidate.is_external()) sources.push_back(candidate.source);
  }
  for (const Header& header : kernel_headers()) dump.file("kernels/" + std::string(header.name), header.text);

  const std::vector<Binary> compiled = toolchain.compile(sources, reporter);
  for (size_t i = 0; i < sources.size(); ++i) binaries[numbers.at(sources[i])] = compiled[i];
  for (size_t number = 0; gpu && number < binaries.size(); ++number) {
    dump.file(name(number, "cubin"), binaries[number].bytes.text());
    dump.file(name(number, "log"), binaries[number].log);
  }
  for (codegen::CompiledKernel* kernel : kernels) kernel->binary = binaries[numbers.at(kernel->candidate.source)].bytes;
}

}  // namespace

ir::Graph run_passes(ir::Graph graph, const passes::Formats& formats) {
  Dump none(std::nullopt);
  passes::WeightUses uses;
  uses.add(graph);
  return run_passes(std::move(graph), formats, uses, none);
}

Plan compile(ir::Graph graph, const CompileOptions& options, Reporter& reporter) {
  return compile_in_full(std::move(graph), options, reporter).plan;
}

Compilation compile_in_full(ir::Graph graph, const CompileOptions& options, Reporter& reporter) {
  const Target& target = options.target;
  const Toolchain toolchain(target, kernel_headers());
  note_missing_tensor_cores({target, options.precision}, reporter);
  Dump dump(options.dump_folder);
  dump.stage("imported", [&] { return to_string(graph); });
  verify(graph);

  reporter.progress("optimising", 0, 0);
  graph =
      passes::quantize(std::move(graph), {target, options.precision, options.choices.pinned}, options.choices.ranges);
  const bool has_counts = std::ranges::any_of(graph.dimensions, &Dimension::on_device);
  Partition parts = partition(std::exchange(graph, {}), target.backend);
  if (has_counts && target.backend == Backend::cuda &&
      std::ranges::none_of(parts.outline.dimensions, &Dimension::on_device)) {
    reporter.note(
        "the host will read each count of sites, since the model also has a branch, a loop, another size that depends "
        "on data or a plugin among its sparse layers; so a run can't be one CUDA graph");
  }
  passes::WeightUses uses;
  for (const Piece& piece : parts.pieces) uses.add(piece.graph);
  std::vector<codegen::CompiledPiece> pieces;
  for (Piece& piece : parts.pieces)
    pieces.push_back(choose_kernels(std::move(piece), uses, options, toolchain, dump, reporter));
  build(pieces, toolchain, target.backend == Backend::cuda, dump, reporter);

  Plan plan = assemble(std::move(parts.outline), pieces, requirements_of(target), reporter);
  plan.precision = name_of(options.precision);
  plan.compiler = strformat("Ingot {}, {}", version_string(), toolchain.version());
  if (tunes(options)) {
    const std::string log = tuning::race_branches(plan, target, toolchain, reporter);
    dump.stage("branches", [&] { return log; });
  }
  dump.stage("plan", [&] { return to_string(plan); });
  verify(plan);
  codegen::verify_memory(plan.main());
  std::vector<StoredTensor> tensors = find_stored_tensors(plan, pieces);
  return {std::move(plan), std::move(tensors)};
}

}  // namespace ingot
