#include "farm/worker/own_names.h"

#include <cctype>

namespace ingot::farm {
namespace {

bool continues_a_path(std::string_view text, size_t at) {
  if (at == 0) return false;
  const char before = text[at - 1];
  return before == '.' || before == '/' || std::isalnum(static_cast<unsigned char>(before)) != 0;
}

}  // namespace

OwnNames::OwnNames(const TaskRequest& task, const std::filesystem::path& folder, const std::string& result) {
  const std::string absolute = canonical(folder).string();
  replacements_ = {{absolute + "/./", "./"}, {absolute + "/", "./"}, {result, "the result"}};
  std::vector<std::string> paths;
  for (const auto& [name, value] : task.options) {
    const Takes takes = find_kind(task.kind).options.at(name);
    if (takes != Takes::flag && takes != Takes::text) paths.push_back(value);
  }
  // A client gives each option's files a folder of their own.
  for (const std::string& path : paths) replacements_.emplace_back("./" + path.substr(0, path.find('/')) + "/", "");
  for (const std::string& path : paths) replacements_.emplace_back("./" + path, path);
}

std::string OwnNames::put_into(std::string text) const {
  for (const auto& [path, name] : replacements_) {
    std::string changed;
    size_t done = 0;
    for (size_t at = text.find(path); at != std::string::npos; at = text.find(path, std::max(done, at + 1))) {
      if (continues_a_path(text, at)) continue;
      changed.append(text, done, at - done).append(name);
      done = at + path.size();
    }
    text.replace(0, done, changed);
  }
  return text;
}

}  // namespace ingot::farm
