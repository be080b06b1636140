// Several calls of a model's functions, as one list of arrays that an NPZ file can hold.
//
// The uint8 array "ingot.calls" has each call's function on a line of its own, and the array NAME of call K, counted
// from 0, is "K/NAME". A list without "ingot.calls" is one call of the main function.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"

namespace ingot {

constexpr std::string_view kCallsKey = "ingot.calls";

struct Call {
  std::string function;  // Empty for the main function.
  NamedTensors tensors;  // Its inputs, or its outputs.
};

// `label` names the arrays in errors. There is at least one call.
std::vector<Call> split_calls(const NamedTensors& arrays, std::string_view label);

// The inverse. A single call that names no function gives just its tensors.
NamedTensors join_calls(const std::vector<Call>& calls);

}  // namespace ingot
