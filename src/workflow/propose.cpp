#include "workflow/propose.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/api/model.h"
#include "io/paths.h"
#include "workflow/scripts/prepare_script.h"

namespace ingot {
namespace {

void emit_prepare(const ProposeOptions& options, const ProfiledModel& model, const Proposals& proposals,
                  Reporter& reporter) {
  std::vector<std::string> selectors;
  for (const CarvedPlugin& plugin : model.plugins)
    selectors.insert(selectors.end(), plugin.selectors.begin(), plugin.selectors.end());
  for (const Proposal& proposal : proposals.recommended) selectors.push_back(proposal.selector);
  if (proposals.in_engine.size() > model.plugins.size()) {
    reporter.note("the script keeps only the engine's plugins that a plugins.json lists; see --plugins");
  }
  write_prepare_script(options.script, options.model, selectors, model.dynamic_dims);
}

}  // namespace

Proposals propose(const ProposeOptions& options, Reporter& reporter) {
  if (!options.script.empty()) {
    const auto& [profile, onnx, fx_nodes, plugins] = options.files;
    std::vector read{profile, fx_nodes, plugins, options.model};
    if (!onnx.empty()) std::ranges::copy(onnx::Model::open(onnx).files(), std::back_inserter(read));
    std::erase(read, "");
    check_outputs({options.script}, read);
  }
  const ProfiledModel model = read_profile(options.files, reporter);
  if (model.has_several_functions && !options.script.empty()) {
    fail("--emit-prepare: the model has several functions, but `prepare --plugin` needs a model of one");
  }
  Proposals proposals = rank_proposals(model, options.ranking, reporter);
  if (!options.script.empty() && !proposals.recommended.empty()) emit_prepare(options, model, proposals, reporter);
  return proposals;
}

}  // namespace ingot
