#include "base/calls.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace ingot {

std::vector<Call> split_calls(const NamedTensors& arrays, std::string_view label) {
  const Tensor* list = find_tensor(arrays, kCallsKey);
  if (list == nullptr) return {{"", arrays}};
  std::string_view names = list->bytes().text();
  if (list->dtype() != DType::u8 || !names.ends_with('\n')) {
    fail("{}: '{}' must be a uint8 array of text, with a function's name and a line end for each call", label,
         kCallsKey);
  }
  std::vector<Call> calls;
  while (!names.empty()) {
    calls.push_back({std::string(names.substr(0, names.find('\n'))), {}});
    names.remove_prefix(calls.back().function.size() + 1);
  }
  for (const auto& [name, tensor] : arrays) {
    if (name == kCallsKey) continue;
    size_t index = 0;
    const auto [end, error] = std::from_chars(name.c_str(), name.c_str() + name.size(), index);
    if (error != std::errc() || *end != '/' || index >= calls.size()) {
      fail("{}: the array '{}' belongs to no call; its name must be K/NAME, with K from 0 to {}", label, name,
           calls.size() - 1);
    }
    calls[index].tensors.push_back({name.substr(end + 1 - name.c_str()), tensor});
  }
  return calls;
}

NamedTensors join_calls(const std::vector<Call>& calls) {
  if (calls.size() == 1 && calls[0].function.empty()) return calls[0].tensors;
  std::string names;
  for (const Call& call : calls) names += call.function + '\n';
  Tensor list(DType::u8, {std::ssize(names)});
  std::ranges::copy(names, list.mutable_values<char>().begin());
  NamedTensors arrays{{std::string(kCallsKey), std::move(list)}};
  for (size_t index = 0; index < calls.size(); ++index) {
    for (const auto& [name, tensor] : calls[index].tensors) arrays.push_back({strformat("{}/{}", index, name), tensor});
  }
  return arrays;
}

}  // namespace ingot
