#include "package/layer_profile.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/csv.h"
#include "io/json.h"
#include "io/text_file.h"

namespace ingot {
namespace {

constexpr int kCsvVersion = 2;
constexpr int kJsonVersion = 1;

// The demo puts a quote before what a spreadsheet would take for a formula.
std::string unguarded(std::string_view name) {
  return std::string(name.starts_with('\'') && name.find_first_of("=+-@\t\r") == 1 ? name.substr(1) : name);
}

LayerTime layer_at(const CsvTable& table, size_t row, std::string_view label) {
  const auto has = [&](std::string_view column) { return table.has(column) && !table.text(row, column).empty(); };
  const auto name = [&](std::string_view column) { return unguarded(table.text(row, column)); };
  const auto number = [&](std::string_view column) { return table.number(row, column); };
  if (has("format_version") && number("format_version") != kCsvVersion) {
    fail("{} has format version {}, but this Ingot reads version {}", label, number("format_version"), kCsvVersion);
  }
  LayerTime layer{name("label"), name("modules"), name("nodes"), number("mean_ms"), number("percent")};
  if (has("roof_ms")) {
    layer.roofline = {number("bytes"), number("flops"), number("roof_ms"), number("peak_gb_per_s"),
                      number("peak_gflop_per_s")};
  }
  return layer;
}

LayerTime layer_of(const nlohmann::json& kernel) {
  const auto names = [&](const char* key) { return join(kernel.at(key).get<std::vector<std::string>>(), ";"); };
  const auto number = [](const nlohmann::json& object, const char* key) {
    const double value = object.at(key);
    if (value < 0) fail("it has {} for {}, which is negative", value, key);
    return value;
  };
  LayerTime layer{kernel.at("label"), names("modules"), names("nodes"), number(kernel, "mean_ms"),
                  number(kernel, "percent")};
  if (const nlohmann::json& roofline = kernel.at("roofline"); !roofline.is_null()) {
    layer.roofline = {number(roofline, "bytes"), number(roofline, "flops"), number(roofline, "ms"),
                      number(roofline, "peak_gb_per_s"), number(roofline, "peak_gflop_per_s")};
  }
  return layer;
}

}  // namespace

std::vector<LayerTime> parse_profile_json(std::string_view json, std::string_view label) {
  constexpr std::string_view kExpected = "a package's profile";
  // The demo copies names as the model has them, and nothing makes an ONNX file keep to UTF-8.
  const std::string text = with_valid_utf8(decode_text(json, label, kExpected));
  try {
    const auto document = nlohmann::json::parse(checked_json(text));
    check_format_version(document.at("format_version"), kJsonVersion);
    std::vector<LayerTime> layers;
    for (const nlohmann::json& kernel : document.at("kernels")) layers.push_back(layer_of(kernel));
    return layers;
  } catch (const std::exception& error) {
    fail("{} is not {}: {}", label, kExpected, json_problem(error));
  }
}

std::vector<LayerTime> parse_profile_csv(std::string_view csv, std::string_view label) {
  if (csv.empty()) return {};
  const CsvTable table(decode_text(csv, label, "a profile"),
                       {"mean_ms", "percent", "roof_ms", "peak_gb_per_s", "peak_gflop_per_s"}, label);
  std::map<double, LayerTime> run;
  bool in_order = true;
  bool several = false;
  double last_index = -1;
  for (size_t row = 0; row < table.size(); ++row) {
    // Skip a row that someone added for a total or a remark, which names no kernel.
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
