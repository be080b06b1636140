#include "workflow/propose.h"

#include <memory>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/table.h"

namespace ingot::cli {
namespace {

constexpr size_t kMostModules = 15;

using Cells = std::vector<std::string>;

class Tables {
 public:
  Tables(const Proposals& proposals, bool verbose) : all_(proposals), verbose_(verbose) {}

  std::string render(bool priced) const {
    std::vector<std::string> parts{
        titled("TIME BY MODULE", times("module", all_.modules)),
        titled("TIME BY CLASS", verbose_ ? times("class", all_.classes) : ""),
        titled(priced ? "PRICED" : "PROPOSED",
               all_.recommended.empty() ? "nothing is worth a plugin\n" : recommended()),
        titled("ALREADY PLUGGED", in_engine()),
        titled("NOT WORTH PLUGGING", rejected()),
    };
    for (size_t i = 0; verbose_ && i < all_.recommended.size(); ++i) {
      parts.push_back(titled(strformat("DETAIL OF {}: {}", i + 1, printable(all_.recommended[i].what)),
                             occurrences(all_.recommended[i])));
    }
    if (verbose_) parts.push_back(titled("KERNELS WITHOUT A NODE", unattributed()));
    std::erase(parts, "");
    return join(parts, "\n");
  }

 private:
  static std::string titled(const std::string& title, const std::string& table) {
    return table.empty() ? "" : title + "\n" + table;
  }

  // Makes a table that has the columns of a cost between `before` and `after`.
  static Table table_of(std::vector<Table::Column> before, const std::vector<Table::Column>& after) {
    before.insert(before.end(), {{"ms"}, {"%"}, {"% of roof"}, {"could save, ms"}});
    before.insert(before.end(), after.begin(), after.end());
    return Table(before);
  }

  Cells row(Cells before, const Cost& cost, const Cells& after) const {
    const std::optional<double> share = cost.roofline_share();
    before.insert(before.end(),
                  {strformat("{:.4f}", cost.ms), strformat("{:.1f}", 100 * cost.ms / all_.total_ms),
                   share ? strformat("{:.0f}", 100 * *share) : "", share ? strformat("{:.4f}", cost.excess_ms) : ""});
    before.insert(before.end(), after.begin(), after.end());
    return before;
  }

  // The last row is the unattributed time.
  std::string times(const std::string& noun, const std::vector<NamedCost>& rows) const {
    Table table = table_of({{"kernels"}}, {{noun, Align::left}});
    const auto add = [&](const std::string& name, const Cost& cost) {
      table.add(row({std::to_string(cost.kernels)}, cost, {name}));
    };
    const size_t owned = rows.size() - 1;
    const size_t shown = verbose_ || owned <= kMostModules + 1 ? owned : kMostModules;
    Cost rest;
    Cost total;
    for (size_t i = 0; i < rows.size(); ++i) {
      if (i < shown) add(rows[i].name, rows[i].cost);
      if (i >= shown && i < owned) rest.add(rows[i].cost);
      total.add(rows[i].cost);
    }
    if (shown < owned) add(strformat("{} more, which --verbose lists", owned - shown), rest);
    add(rows.back().name, rows.back().cost);
    add("total", total);
    return table.render();
  }

  std::string recommended() const {
    Table table =
        table_of({{"#"}, {"kind", Align::left}, {"what", Align::left}, {"sites"}}, {{"selector", Align::left}});
    std::string remarks;
    int number = 0;
    for (const Proposal& one : all_.recommended) {
      table.add(row({std::to_string(++number), one.kind, one.what, std::to_string(one.occurrences.size())}, one.cost,
                    {one.selector}));
      if (!one.remark.empty()) remarks += strformat("{}: {}\n", number, one.remark);
    }
    return table.render() + remarks;
  }

  std::string in_engine() const {
    Table table = table_of({{"plugin", Align::left}, {"sites"}}, {{"selector", Align::left}});
    for (const Proposal& one : all_.in_engine) {
      table.add(row({one.kind, std::to_string(one.occurrences.size())}, one.cost,
                    {one.selector.empty() ? "(" + one.remark + ")" : one.selector}));
    }
    return table.render();
  }

  std::string rejected() const {
    Table table = table_of({{"what", Align::left}, {"sites"}}, {{"why", Align::left}});
    for (const Proposal& one : all_.rejected)
      table.add(row({one.what, std::to_string(one.occurrences.size())}, one.cost, {one.remark}));
    Cost cost;
    for (const NamedCost& kernel : all_.unattributed) cost.add(kernel.cost);
    if (cost.kernels > 0)
      table.add(row({kUnattributed, std::to_string(cost.kernels)}, cost, {"its kernels name no node of the model"}));
    return table.render();
  }

  std::string occurrences(const Proposal& proposal) const {
    Table table = table_of(
        {}, {{"torch modules, else ONNX node", Align::left}, {"shapes", Align::left}, {"kernels", Align::left}});
    for (const Occurrence& occurrence : proposal.occurrences)
      table.add(row({}, occurrence.cost, {occurrence.modules, occurrence.shapes, occurrence.kernels}));
    return table.render();
  }

  std::string unattributed() const {
    Table table = table_of({}, {{"kernel", Align::left}});
    for (const NamedCost& kernel : all_.unattributed) table.add(row({}, kernel.cost, {kernel.name}));
    return table.render();
  }

  const Proposals& all_;
  bool verbose_;
};

}  // namespace

Command propose_command() {
  struct Options {
    ProposeOptions propose;
    bool verbose = false;
  };
  const auto options = std::make_shared<Options>();
  ProposeOptions& own = options->propose;
  const Repeated selector{[&own](const std::string& text) { own.ranking.selectors.push_back(parse_selector(text)); }};
  const Arguments arguments{
      {"--profile", "FILE", &own.files.profile,
       "A package, its profile_layers.csv, or the JSON of trtexec --exportProfile", true},
      {"--onnx", "FILE", &own.files.onnx, "The model that was profiled, for a profile that is not a package"},
      {"--fx-nodes", "FILE", &own.files.fx_nodes,
       "What prepare wrote [the package's, else beside the model or the profile]"},
      {"--plugins", "FILE", &own.files.plugins,
       "The plugins that the engine has already [plugins.json beside the profile]"},
      {"--plugin", "SELECTOR", selector, "Price this, as prepare takes it, instead of recommending. Repeatable"},
      {"--merge-shape-families", "", &own.ranking.merge_shape_families,
       "One candidate for each operator, kernel size and stride"},
      {"--emit-prepare", "FILE", &own.script, "Write a script that runs prepare with the selectors"},
      {"--model", "FILE", &own.model, "The script's default model.py"},
      {.names = "--top",
       .value_name = "N",
       .target = &own.ranking.top,
       .help = "The most static plugins to recommend, and the most dynamic ones",
       .minimum = 1},
      {.names = "--depth",
       .value_name = "N",
       .target = &own.ranking.depth,
       .help = "The most levels of torch modules",
       .minimum = 1},
      {"--verbose", "", &options->verbose, "Add every module, the time by torch class, and each proposal's sites"},
  };
  const auto run = [options](Console& console) {
    const ProposeOptions& chosen = options->propose;
    if (!chosen.model.empty() && chosen.script.empty()) throw UsageError("--model is for --emit-prepare");
    const Proposals proposals = propose(chosen, console);
    console.print(Tables(proposals, options->verbose).render(!chosen.ranking.selectors.empty()));
    if (chosen.script.empty()) return 0;
    if (proposals.recommended.empty())
      fail("nothing is worth a plugin, so {} is not written; choose one with --plugin", chosen.script.string());
    console.print("\n");
    console.wrote(chosen.script);
    return 0;
  };
  return {.name = "propose",
          .summary = "Show the time by torch module, and which parts are worth a plugin",
          .example = "ingot propose --profile model.sm90.fp16.tgz --emit-prepare prepare.sh --model model.py",
          .arguments = arguments,
          .run = run};
}

}  // namespace ingot::cli
