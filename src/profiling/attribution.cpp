#include "profiling/attribution.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"

namespace ingot {
namespace {

bool holds(const std::string& outer, const std::string& path) {
  return outer.empty() || path == outer || path.starts_with(outer + ".");
}

std::string cut(const std::string& path, int depth) {
  size_t end = 0;
  for (int level = 0; level < depth && end != std::string::npos; ++level) end = path.find('.', end + 1);
  return path.substr(0, end);
}

// `name_of` gives an empty name to a kernel that has no owner.
template <class NameOf>
std::vector<NamedCost> time_by(const Profile& profile, NameOf name_of) {
  std::map<std::string, Cost> costs;
  for (const TimedKernel& kernel : profile.kernels) costs[name_of(kernel)].add(kernel);
  std::vector<NamedCost> rows;
  for (const auto& [name, cost] : costs) {
    if (!name.empty()) rows.push_back({name, cost});
  }
  std::ranges::stable_sort(rows, std::greater(), [](const NamedCost& row) { return row.cost.ms; });
  rows.push_back({kUnattributed, costs[""]});
  return rows;
}

}  // namespace

void Cost::add(const TimedKernel& kernel) {
  const auto& roofline = kernel.roofline;
  add(roofline ? Cost{1, kernel.ms, kernel.ms, roofline->ms, std::max(0.0, kernel.ms - roofline->ms)}
               : Cost{1, kernel.ms});
}

void Cost::add(const Cost& other) {
  kernels += other.kernels;
  ms += other.ms;
  rated_ms += other.rated_ms;
  roofline_ms += other.roofline_ms;
  excess_ms += other.excess_ms;
}

std::optional<double> Cost::roofline_share() const {
  return rated_ms > ms / 2 ? std::optional(roofline_ms / rated_ms) : std::nullopt;
}

std::string common_module(const std::vector<std::string>& paths) {
  std::string common = paths.empty() ? "" : paths[0];
  for (const std::string& path : paths) {
    while (!holds(common, path)) common.resize(common.find('.') == std::string::npos ? 0 : common.rfind('.'));
  }
  return common;
}

std::string describe_modules(const std::vector<std::string>& paths) {
  const std::string common = common_module(paths);
  const std::string prefix = common.empty() ? "" : common + ".";
  std::vector<std::string> names;
  for (const std::string& path : paths) {
    const std::string name = path == common ? "forward" : path.substr(prefix.size());
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
  if (names.size() > 1) return strformat("{}{{{}}}", prefix, join(names, ", "));
  return common.empty() ? join(names, "") : common;
}

std::vector<NamedCost> time_by_module(const Profile& profile, int depth) {
  return time_by(profile, [&](const TimedKernel& kernel) {
    std::vector<std::string> paths;
    for (const std::string& path : kernel.modules) paths.push_back(cut(path, depth));
    return describe_modules(paths);
  });
}

std::vector<NamedCost> time_by_class(const Profile& profile) {
  return time_by(profile, [&](const TimedKernel& kernel) {
    std::set<std::string> classes;
    for (const int node : kernel.nodes) {
      const std::string& type = profile.origins[node].module_class;
      if (!type.empty()) classes.insert(unqualified(type));
    }
    return join(classes, " + ");
  });
}

}  // namespace ingot
