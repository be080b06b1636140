#include "driver/inputs/dynamic_dims.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>

#include "base/error.h"
#include "compiler/api/model.h"

namespace ingot {
namespace {

bool is_identifier(std::string_view text) {
  const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !text.empty() && std::ranges::all_of(text, fits);
}

// The option has the form that an ONNX file stores, but with the input's name first. That name may hold any character,
// so the text is parsed from the right, and the name is what remains.
std::optional<onnx::DynamicAxis> split(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || colon == 0) return std::nullopt;
  const std::string_view rest = text.substr(colon + 1);
  const size_t at = rest.find('@');
  if (text.find('\n') != std::string_view::npos) return std::nullopt;
  if (at != std::string_view::npos && !is_identifier(rest.substr(at + 1))) return std::nullopt;
  try {
    return onnx::parse_dynamic_axes(strformat("{}:{}", rest, text.substr(0, colon))).front();
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

onnx::DynamicAxis parse_dynamic_dim(std::string_view text) {
  const std::optional<onnx::DynamicAxis> axis = split(text);
  if (!axis || axis->axis < 0) {
    fail("--dynamic-dim must be INPUT:AXIS=MIN..[OPT..]MAX[@SYMBOL], as in 0:0=1..8 or ids:1=1..128..512@T, not '{}'",
         text);
  }
  const int64_t opt = axis->opt.value_or(axis->min);
  if (axis->min < 0 || axis->min > opt || opt > axis->max || axis->max > std::numeric_limits<int32_t>::max()) {
    fail("--dynamic-dim needs 0 <= MIN <= OPT <= MAX < 2^31, which '{}' doesn't have", text);
  }
  return *axis;
}

std::string to_option(const onnx::DynamicAxis& dim) {
  return strformat("{}:{}={}..{}{}{}", dim.input, dim.axis, dim.min, dim.opt ? strformat("{}..", *dim.opt) : "",
                   dim.max, dim.symbol.empty() ? "" : "@" + dim.symbol);
}

DynamicDims name_inputs(DynamicDims dims, const onnx::Model& model) {
  if (dims.empty()) return dims;
  const std::vector<onnx::DeclaredValue>& inputs = model.description().inputs;
  for (onnx::DynamicAxis& dim : dims) {
    const char* last = dim.input.data() + dim.input.size();
    size_t position = 0;
    const auto [end, error] = std::from_chars(dim.input.data(), last, position);
    if (error == std::errc() && end == last && position < inputs.size()) {
      dim.input = inputs[position].name;
    } else if (std::ranges::count(inputs, dim.input, &onnx::DeclaredValue::name) == 0) {
      const auto numbered = [&](const onnx::DeclaredValue& input) {
        return strformat("{} '{}'", &input - inputs.data(), input.name);
      };
      fail("--dynamic-dim: the model has no input '{}' (it has: {})", dim.input,
           inputs.empty() ? "none" : join(inputs, ", ", numbered));
    }
  }
  return dims;
}

}  // namespace ingot
