#include "farm/json.h"

#include <algorithm>

#include "farm/refusal.h"
#include "io/json.h"

namespace ingot::farm {
namespace {

constexpr int kMostNesting = 8;
constexpr size_t kMostItems = 32;
constexpr size_t kMostItemBytes = 256;
constexpr int64_t kLargestCount = int64_t{1} << 53;

std::string checked_text(const Json& value, std::string_view name, size_t most_bytes) {
  if (!value.is_string()) refuse(Status::bad_request, "'{}' must hold text, not {}", name, value.type_name());
  std::string text = value;
  if (text.size() > most_bytes) refuse(Status::bad_request, "'{}' has a text of more than {} bytes", name, most_bytes);
  if (text.find('\0') != std::string::npos) refuse(Status::bad_request, "'{}' has a NUL character", name);
  return text;
}

const Json& few_items(const Json& object, const char* name, Json::value_t type) {
  const Json& items = field(object, name, type);
  if (items.size() > kMostItems) refuse(Status::bad_request, "'{}' has more than {} items", name, kMostItems);
  return items;
}

}  // namespace

Json parse_object(std::string_view text) {
  if (text.empty()) return Json::object();
  Json json = is_nested_deeper(text, kMostNesting) ? Json() : Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) {
    refuse(Status::bad_request, "the body must be a JSON object, nested at most {} deep", kMostNesting);
  }
  return json;
}

std::string to_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string as_text(std::string bytes) {
  std::ranges::replace(bytes, '\0', ' ');
  return with_valid_utf8(bytes);
}

const Json& field(const Json& object, const char* name, Json::value_t type) {
  static const Json kAbsent;
  const auto found = object.find(name);
  if (found == object.end() || found->is_null()) return kAbsent;
  if (found->type() != type) {
    refuse(Status::bad_request, "'{}' must be of the type {}, not {}", name, Json(type).type_name(),
           found->type_name());
  }
  return *found;
}

std::string text_field(const Json& object, const char* name, size_t most_bytes) {
  const Json& value = field(object, name, Json::value_t::string);
  return value.is_null() ? "" : checked_text(value, name, most_bytes);
}

int64_t count_field(const Json& object, const char* name) {
  const auto found = object.find(name);
  if (found == object.end() || found->is_null()) return 0;
  if (!found->is_number_integer() || *found < 0 || found->get<uint64_t>() > kLargestCount) {
    refuse(Status::bad_request, "'{}' must be a whole number from 0 to 2^53", name);
  }
  return *found;
}

bool flag_field(const Json& object, const char* name) { return field(object, name, Json::value_t::boolean) == true; }

std::vector<std::string> texts_field(const Json& object, const char* name) {
  std::vector<std::string> texts;
  for (const Json& item : few_items(object, name, Json::value_t::array)) {
    texts.push_back(checked_text(item, name, kMostItemBytes));
  }
  return texts;
}

Tags tags_field(const Json& object, const char* name) {
  Tags tags;
  for (const auto& item : few_items(object, name, Json::value_t::object).items()) {
    tags.emplace(checked_text(item.key(), name, kMostItemBytes), checked_text(item.value(), name, kMostItemBytes));
  }
  return tags;
}

}  // namespace ingot::farm
