#include "plugins/generate_plugin.h"

#include <algorithm>

#include "base/error.h"
#include "base/npz.h"
#include "compiler/api/model.h"
#include "compiler/api/plugin.h"
#include "driver/common/first_few.h"
#include "driver/precision/limits.h"
#include "driver/precision/scores.h"
#include "plugins/generated_source.h"
#include "plugins/plugin_source.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

kernelgen::SampledRegion read_variant(const ListedVariant& variant, const fs::path& folder) {
  const fs::path model = folder / (variant.files + ".onnx");
  const fs::path arrays = folder / (variant.files + ".npz");
  const NamedTensors sample = read_npz(arrays);
  Reporter silent;  // It would note that the outputs' arrays are not inputs.
  ir::Graph graph = onnx::import_model(onnx::Model::open(model), sample, arrays.string(), silent);
  if (graph.inputs.size() != variant.inputs.size() + variant.weights ||
      graph.outputs.size() != variant.outputs.size()) {
    fail("{} has other inputs or outputs than its candidate lists; run `ingot prepare` again", model.string());
  }
  for (const ir::Output& output : graph.outputs) {
    if (find_tensor(sample, output.name) == nullptr) fail("{} has no array '{}'", arrays.string(), output.name);
  }
  return {{std::move(graph), variant.inputs, variant.outputs, variant.signature}, sample};
}

std::string describe_inputs(const kernelgen::Region& region) {
  return join(std::span(region.graph.inputs).first(region.inputs.size()), " ",
              [&](ir::Value x) { return to_string(region.graph[x].shape); });
}

double checked_error(const external::Plugin& plugin, const kernelgen::SampledRegion& sampled,
                     const CompileOptions& options) {
  double largest = 0;
  for (const auto& [name, got] : run_plugin(plugin, sampled, options)) {
    const Tensor& expected = *find_tensor(sampled.sample, name);
    if (expected.dims() != got.dims()) {
      fail("its '{}' is {}, but torch's is {}", name, to_string(got.dims()), to_string(expected.dims()));
    }
    const Scores scores = score(expected, got, {});
    const double limit = default_error_limit(options.precision, expected.dtype());
    if (scores.non_finite > 0) {
      fail("in {} its '{}' has {} value(s) where only one of it and torch's is NaN or infinite",
           name_of(options.precision), name, scores.non_finite);
    }
    if (scores.relative_error > limit) {
      fail("its '{}' has a relative error of {:.3g} against torch, past the limit of {:g} for {}", name,
           scores.relative_error, limit, name_of(options.precision));
    }
    largest = std::max(largest, scores.relative_error);
  }
  return largest;
}

void note_what_to_expect(const ListedPlugin& listed, const std::vector<GeneratedVariant>& variants,
                         const Target& target, Reporter& reporter) {
  const std::string name = to_string(listed.name);
  const auto gains = [](const GeneratedVariant& one) { return one.microseconds < one.default_microseconds; };
  if (!target.present) {
    reporter.note(
        strformat("this machine can't run {}, so {} is not tuned, timed or checked, and may be slower than "
                  "what it replaces",
                  target.name, name));
  } else if (std::ranges::none_of(variants, gains)) {
    reporter.note(
        strformat("{} is no faster than what it replaces: the search found nothing better than the kernels "
                  "of `compile`, so the source has those",
                  name));
  }
  if (target.features.has(Feature::pdl) &&
      std::ranges::any_of(listed.variants, [](const auto& one) { return one.weights > 0; })) {
    reporter.note(
        strformat("{} may be slower in the model than alone, since no weights are prefetched across a plugin's edges; "
                  "compare the packages with and without it in `ingot verify`",
                  name));
  }
  if (listed.parted_from.empty()) return;
  reporter.note(
      strformat("{} may be slower than what it replaces, by more than these times show: without it, {} would "
                "share a kernel with the region. Widen the selector to take that in",
                name, first_few(listed.parted_from)));
}

}  // namespace

GeneratedPlugin generate_plugin(const ListedPlugin& listed, const fs::path& folder, const fs::path& output,
                                const CompileOptions& engine, int most_candidates, Reporter& reporter) {
  const auto for_variant = [&](size_t i, const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      fail("{}, variant {}: {}", to_string(listed.name), i, error.what());
    }
  };
  std::vector<kernelgen::SampledRegion> regions;
  std::vector<GeneratedVariant> results;
  GeneratedSource source(listed.name, engine.target, engine.precision);
  for (const ListedVariant& variant : listed.variants) {
    for_variant(regions.size(), [&] {
      const kernelgen::SampledRegion& sampled = regions.emplace_back(read_variant(variant, folder));
      const kernelgen::LoweredRegion lowered(sampled.region, {engine.target, engine.precision});
      if (!lowered.unpacked_weights().empty()) {
        reporter.note(
            strformat("{} may be slower than what it replaces, by more than these times show: variant {} works on its "
                      "weights {} at every run",
                      to_string(listed.name), results.size(), first_few(lowered.unpacked_weights())));
      }
      const kernelgen::FoundKernels found = search_kernels(sampled, lowered, engine, most_candidates, reporter);
      source.add_variant(lowered, found.kernels);
      results.push_back({describe_inputs(sampled.region), variant.nodes, found.kernels.size(),
                         found.default_microseconds, found.microseconds});
    });
  }

  // The plugin is built from the final text, so that what is checked is exactly what is written.
  const std::string text = source.text();
  const external::Plugin plugin =
      kernelgen::compile_plugin(parse_plugin_source(output, text).contract, output, text, engine.target, reporter);
  for (size_t i = 0; engine.target.present && i < regions.size(); ++i) {
    for_variant(i, [&] { results[i].error = checked_error(plugin, regions[i], engine); });
  }
  note_what_to_expect(listed, results, engine.target, reporter);
  return {text, std::move(results)};
}

}  // namespace ingot
