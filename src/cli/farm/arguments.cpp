// The values that the farm's commands read and print.
#include <charconv>

#include "cli/farm/commands.h"

namespace ingot::cli {
namespace {

// Parses a positive number followed by one of the units, and returns nothing for any other text.
std::optional<int64_t> parse_quantity(std::string_view text, const std::map<std::string_view, double>& units) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  const auto unit = units.find({end, text.end()});
  if (error != std::errc() || unit == units.end()) return {};
  const double count = number * unit->second;
  return count >= 1 && count < 4e12 ? std::optional(static_cast<int64_t>(count)) : std::nullopt;
}

}  // namespace

Argument duration_argument(std::string names, std::chrono::milliseconds& duration, std::string help) {
  const auto store = [&duration, names](const std::string& text) {
    const auto count = parse_quantity(text, {{"ms", 1}, {"s", 1e3}, {"m", 6e4}, {"h", 3.6e6}, {"d", 8.64e7}});
    if (!count) fail("{} must be a time of up to 100 years, such as 90s, 10m, 12h or 30d, not '{}'", names, text);
    duration = std::chrono::milliseconds(*count);
  };
  return {std::move(names), "DURATION", Repeated{store}, std::move(help)};
}

Argument size_argument(std::string names, int64_t& bytes, std::string help) {
  const auto store = [&bytes, names](const std::string& text) {
    const auto count = parse_quantity(text, {{"", 1}, {"K", 0x1p10}, {"M", 0x1p20}, {"G", 0x1p30}});
    if (!count) fail("{} must be a size, such as 500M or 8G, not '{}'", names, text);
    bytes = *count;
  };
  return {std::move(names), "SIZE", Repeated{store}, std::move(help)};
}

std::string describe_time(const farm::Json& time) {
  if (time.is_null()) return "";
  const time_t seconds = time.get<int64_t>() / 1000;
  tm parts{};
  std::string text(32, '\0');
  text.resize(gmtime_r(&seconds, &parts) != nullptr ? strftime(text.data(), text.size(), "%F %T", &parts) : 0);
  return text;
}

std::string describe_tags(const farm::Json& tags) {
  return join(tags.get<farm::Tags>(), " ", [](const auto& tag) { return tag.first + "=" + tag.second; });
}

}  // namespace ingot::cli
