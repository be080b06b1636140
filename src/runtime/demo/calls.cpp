#include "calls.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

namespace demo {
namespace {

// The file's other arrays are left unread, since it may hold some of a type that no engine takes.
std::optional<ingot::Array> load_list(const std::string& path) {
  try {
    return ingot::load_npz(path, {"ingot.calls"}).front();
  } catch (const ingot::Error&) {
    return std::nullopt;  // If the whole file is unreadable, loading the inputs says so.
  }
}

}  // namespace

Calls find_calls(const ingot::Engine& engine, const std::string& path, const std::string& function) {
  const ingot::FunctionInfo* chosen = function.empty() ? &engine.function(0) : &engine.function(function);
  Calls calls{{}, 0, load_list(path)};
  if (!calls.list) {
    calls.all.push_back({chosen, ""});
    return calls;
  }
  const std::vector<std::byte>& text = calls.list->data;
  if (calls.list->dtype != ingot::DType::u8 || text.empty()) {
    throw std::runtime_error(path +
                             ": 'ingot.calls' must be a uint8 array of text, with a function's name on each line");
  }
  std::istringstream lines(std::string(reinterpret_cast<const char*>(text.data()), text.size()));
  for (std::string name; std::getline(lines, name);) {
    calls.all.push_back(
        {name.empty() ? &engine.function(0) : &engine.function(name), std::to_string(calls.all.size()) + "/"});
  }
  const auto first =
      std::find_if(calls.all.begin(), calls.all.end(), [&](const Call& call) { return call.function == chosen; });
  if (first != calls.all.end()) {
    calls.measured = static_cast<size_t>(first - calls.all.begin());
  } else if (!function.empty()) {
    throw std::runtime_error(path + " has no call of '" + function + "'; pass that function's inputs with --input");
  }
  return calls;
}

}  // namespace demo
