#include "io/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace ingot {
namespace {

using Json = nlohmann::json;

constexpr int kMaxNesting = 64;
constexpr size_t kLongestProblem = 300;  // The library quotes all of an unfinished token.

// The parser's callback could also tell the depth, but with one it takes time in the square of an array's length.
struct DepthLimit : nlohmann::detail::json_sax_acceptor<Json> {
  int levels_left = 0;

  bool start_object(size_t /*size*/) { return --levels_left >= 0; }
  bool start_array(size_t /*size*/) { return --levels_left >= 0; }
  bool end_object() { return ++levels_left > 0; }
  bool end_array() { return ++levels_left > 0; }
};

}  // namespace

bool is_nested_deeper(std::string_view json, int most) {
  DepthLimit limit{.levels_left = most};
  Json::sax_parse(json, &limit);
  return limit.levels_left < 0;
}

std::string_view checked_json(std::string_view json) {
  if (is_nested_deeper(json, kMaxNesting)) fail("it is nested more than {} deep", kMaxNesting);
  return json;
}

std::string with_valid_utf8(std::string_view text) {
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

void check_format_version(int found, int expected) {
  if (found != expected) fail("it has format version {}, but this Ingot reads version {}", found, expected);
}

std::string json_problem(const std::exception& error) {
  std::string_view message = error.what();
  if (!message.starts_with("[json.exception.")) return std::string(message);
  message.remove_prefix(message.find("] ") + 2);
  return strformat("{}{}", message.substr(0, kLongestProblem), message.size() > kLongestProblem ? "..." : "");
}

}  // namespace ingot
