#include "compiler/kernelgen/search.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/statistics.h"
#include "compiler/codegen/external.h"
#include "compiler/kernels/embedded.h"

namespace ingot::kernelgen {
namespace {

constexpr int kRounds = 7;
// A smaller gain may be noise.
constexpr double kLeastSpeedUp = 1.02;

class Search {
 public:
  Search(const SampledRegion& site, const LoweredRegion& lowered, const CompileOptions& options, Reporter& reporter)
      : site_(site),
        lowered_(lowered),
        options_(options),
        reporter_(reporter),
        toolchain_(options.target, kernel_headers()) {}

  Kernels best_of(size_t most) const {
    const std::vector<tuning::Choices> choices = lowered_.choices(most);
    if (options_.target.backend == Backend::cpu && most > 1) return race_in_place(choices);
    return tuning::tune(lowered_.graph(), choices, options_.target, toolchain_, reporter_).winners;
  }

  external::Plugin plugin_of(Kernels kernels) const {
    const std::vector<Binary> binaries = build(kernels);
    external::Plugin plugin{{.name = {.name = "Trial"}}};
    for (size_t i = 0; i < kernels.size(); ++i) {
      const ir::ExternalCode code{ir::ExternalCode::Language::binary, binaries[i].bytes,
                                  requirements_of(options_.target)};
      const auto [known, added] = plugin.code.emplace(kernels[i].entry, code);
      INGOT_CHECK(added || known->second.content.text() == code.content.text());
    }
    plugin.contract.variants = {lowered_.variant(kernels)};
    return plugin;
  }

 private:
  std::vector<Binary> build(const Kernels& kernels) const {
    std::vector<std::string> sources;
    for (const codegen::Candidate& kernel : kernels) {
      sources.push_back(codegen::source_for(kernel.source, kernel.entry, options_.target.backend));
    }
    return toolchain_.compile(sources, reporter_);
  }

  // On a CPU a kernel's time depends on what the ones before it left in the caches, so each round runs the whole
  // region.
  Kernels race_in_place(const std::vector<tuning::Choices>& choices) const {
    Kernels all;
    Kernels winners;
    size_t rounds = 0;
    for (const tuning::Choices& own : choices) {
      all.insert(all.end(), own.begin(), own.end());
      winners.push_back(own[0]);
      rounds = std::max(rounds, own.size());
    }
    build(all);  // In parallel, and into the cache.
    std::vector<double> best(choices.size(), std::numeric_limits<double>::infinity());
    for (size_t round = 0; round < rounds; ++round) {
      Kernels tried = winners;
      for (size_t i = 0; i < choices.size(); ++i) {
        if (round < choices[i].size()) tried[i] = choices[i][round];
      }
      const std::vector<double> times = PluginTimer(plugin_of(tried), site_, options_).launch_microseconds();
      for (size_t i = 0; i < choices.size(); ++i) {
        if (times.at(i) * kLeastSpeedUp >= best[i]) continue;
        best[i] = times[i];
        winners[i] = tried[i];
      }
      reporter_.progress("tuning", static_cast<int64_t>(round + 1), static_cast<int64_t>(rounds));
    }
    return winners;
  }

  const SampledRegion& site_;
  const LoweredRegion& lowered_;
  const CompileOptions& options_;
  Reporter& reporter_;
  Toolchain toolchain_;
};

}  // namespace

FoundKernels search_kernels(const SampledRegion& site, const LoweredRegion& lowered, const CompileOptions& options,
                            size_t most, Reporter& reporter) {
  const Search search(site, lowered, options, reporter);
  const Target& target = options.target;
  const size_t usual_most = target.backend == Backend::cuda && target.present ? options.most_candidates : 1;
  const Kernels usual = search.best_of(usual_most);
  if (!target.present) return {usual};

  const Kernels wide = most > usual_most ? search.best_of(most) : usual;
  PluginTimer usual_timer(search.plugin_of(usual), site, options);
  PluginTimer wide_timer(search.plugin_of(wide), site, options);
  std::vector<double> usual_times;
  std::vector<double> wide_times;
  // In turns, so that a change of clock or load falls on both.
  for (int round = 0; round < kRounds; ++round) {
    usual_times.push_back(usual_timer.microseconds());
    wide_times.push_back(wide_timer.microseconds());
  }
  const double usual_time = summarize(usual_times).p50;
  const double wide_time = summarize(wide_times).p50;
  const bool same = std::ranges::equal(usual, wide, {}, &codegen::Candidate::source, &codegen::Candidate::source);
  if (same || wide_time * kLeastSpeedUp > usual_time) return {usual, usual_time, usual_time};
  return {wide, wide_time, usual_time};
}

}  // namespace ingot::kernelgen
