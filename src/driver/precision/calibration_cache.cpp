#include "driver/precision/calibration_cache.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "driver/common/text_file.h"

namespace ingot {
namespace {

constexpr float kSteps = 127;
constexpr std::string_view kMagic = "TRT-";
constexpr std::string_view kBlanks = " \t\r";
constexpr size_t kDigits = 8;
constexpr size_t kLongestQuote = 80;

// In ASCII, since the file may not be text.
std::string quoted(std::string_view line) {
  const auto readable = [](unsigned char c) {
    return std::isprint(c) == 0 ? "?" : std::string(1, static_cast<char>(c));
  };
  return strformat("'{}{}'", join(line.substr(0, kLongestQuote), "", readable),
                   line.size() > kLongestQuote ? "..." : "");
}

// Of "TRT-<release>-<calibrator>".
std::optional<std::string_view> calibrator_in(std::string_view header) {
  if (!header.starts_with(kMagic)) return std::nullopt;
  header.remove_prefix(kMagic.size());
  const size_t dash = header.find('-');
  const auto is_word = [](std::string_view word) {
    return !word.empty() && std::ranges::all_of(word, [](unsigned char c) { return std::isalnum(c) != 0; });
  };
  if (dash == std::string_view::npos || !is_word(header.substr(0, dash))) return std::nullopt;
  return is_word(header.substr(dash + 1)) ? std::optional(header.substr(dash + 1)) : std::nullopt;
}

// TensorRT writes no leading zeros, but no scale is small enough to lose any, except zero. So fewer digits mean that
// the file was cut short.
std::optional<float> scale_in(std::string_view digits) {
  uint32_t bits = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), bits, 16);
  if (error != std::errc() || end != digits.end() || (digits.size() != kDigits && bits != 0)) return std::nullopt;
  return std::bit_cast<float>(bits);
}

void add_entry(std::string_view line, Ranges& ranges) {
  const size_t colon = line.rfind(':');
  const bool named = colon != std::string_view::npos && colon > 0;
  const std::optional<float> scale = named ? scale_in(trimmed(line.substr(colon + 1), kBlanks)) : std::nullopt;
  if (!scale)
    fail("expected a name, a colon and {} hexadecimal digits, but found {}", kDigits, quoted(trimmed(line, kBlanks)));
  const std::string name(line.substr(0, colon));
  if (std::isnan(*scale) || *scale < 0) fail("the scale of {} is {}, but must be positive", quoted(name), *scale);
  const float range = kSteps * *scale;
  if (ranges.emplace(name, range).first->second != range) fail("{} has another scale on an earlier line", quoted(name));
}

}  // namespace

CalibrationCache parse_calibration_cache(std::string_view bytes, std::string_view label) {
  const std::string decoded = decode_text(bytes, label, "a calibration cache");
  std::string_view text = decoded;
  CalibrationCache cache;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (trimmed(line, kBlanks).empty()) continue;
    if (cache.calibrator.empty()) {
      const std::optional<std::string_view> calibrator = calibrator_in(trimmed(line, kBlanks));
      if (!calibrator) {
        fail("{} is not a calibration cache: expected a header such as TRT-8600-EntropyCalibration2, but found {}",
             label, quoted(trimmed(line, kBlanks)));
      }
      cache.calibrator = *calibrator;
      continue;
    }
    try {
      add_entry(line, cache.ranges);
    } catch (const Error& error) {
      fail("{}, line {}: {}", label, number, error.what());
    }
  }
  if (cache.calibrator.empty()) fail("{} is not a calibration cache: it is empty", label);
  return cache;
}

std::string to_string(const CalibrationCache& cache) {
  std::string text = strformat("{}8600-{}\n", kMagic, cache.calibrator);
  for (const auto& [name, range] : cache.ranges) {
    if (name.find('\n') != std::string::npos) continue;
    text += strformat("{}: {:08x}\n", name, std::bit_cast<uint32_t>(range / kSteps));
  }
  return text;
}

}  // namespace ingot
