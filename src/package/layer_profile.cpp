#include "package/layer_profile.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "io/csv.h"
#include "io/text_file.h"

namespace ingot {
namespace {

constexpr int kFormatVersion = 2;

// The demo puts a quote before what a spreadsheet would take for a formula.
std::string unguarded(std::string_view name) {
  return std::string(name.starts_with('\'') && name.find_first_of("=+-@\t\r") == 1 ? name.substr(1) : name);
}

LayerTime layer_at(const CsvTable& table, size_t row, std::string_view label) {
  const auto has = [&](std::string_view column) { return table.has(column) && !table.text(row, column).empty(); };
  const auto name = [&](std::string_view column) { return unguarded(table.text(row, column)); };
  const auto number = [&](std::string_view column) { return table.number(row, column); };
  if (has("format_version") && number("format_version") > kFormatVersion) {
    fail("{} has format version {}, but this Ingot reads up to version {}", label, number("format_version"),
         kFormatVersion);
  }
  LayerTime layer{name("label"), name("modules"), name("nodes"), number("mean_ms"), number("percent")};
  if (has("roof_ms")) {
    layer.roof = {number("bytes"), number("flops"), number("roof_ms"), number("peak_gb_per_s"),
                  number("peak_gflop_per_s")};
  }
  return layer;
}

}  // namespace

std::vector<LayerTime> parse_layer_profile(std::string_view csv, std::string_view label) {
  if (csv.empty()) return {};
  const CsvTable table(decode_text(csv, label, "a profile"),
                       {"mean_ms", "percent", "roof_ms", "peak_gb_per_s", "peak_gflop_per_s"}, label);
  std::map<double, LayerTime> run;
  bool in_order = true;
  bool several = false;
  double last_index = -1;
  for (size_t row = 0; row < table.size(); ++row) {
    // A sum or a remark that someone added names no kernel.
    const std::string_view first = table.text(row, "index");
    if (table.text(row, "label").empty() && first.find_first_of("0123456789") != 0) continue;
    const double index = table.number(row, "index");
    in_order = in_order && (index == last_index + 1 || (index == 0 && last_index >= 0));
    if (run.contains(index)) {
      several = true;
      run.clear();
    }
    last_index = index;
    run[index] = layer_at(table, row, label);
  }
  if (several && !in_order) fail("{} holds several runs whose rows have been moved; keep the rows of one run", label);
  std::vector<LayerTime> layers;
  for (auto& entry : run) layers.push_back(std::move(entry.second));
  return layers;
}

}  // namespace ingot
