// The calls that an NPZ file describes.
//
// A file with the array "ingot.calls" holds several. That array is text with each call's function on a line, and the
// array NAME of call K, counted from 0, is "K/NAME". Any other file holds the arrays of one call.
#pragma once

#include <ingot/npz.h>
#include <ingot/runtime.h>

#include <optional>
#include <string>
#include <vector>

namespace demo {

struct Call {
  const ingot::FunctionInfo* function = nullptr;
  std::string prefix;  // Of the names of its arrays.
};

struct Calls {
  std::vector<Call> all;
  size_t measured = 0;               // The one to time and to profile.
  std::optional<ingot::Array> list;  // "ingot.calls", which the file of outputs gets too.
};

// `function` is the one that takes a single call's arrays, or whose first call is measured. If it is empty, that is the
// main one.
Calls find_calls(const ingot::Engine& engine, const std::string& path, const std::string& function);

}  // namespace demo
