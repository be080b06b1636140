// The quantised types: sets of numbers that fit in a byte, and that tensor cores multiply.
#pragma once

#include <cstdint>
#include <string_view>

namespace ingot::ir {

enum class QuantType : uint8_t {
  int8,
  uint8,
  e4m3,  // The 8-bit float with no infinities, whose largest value is 448.
};

std::string_view name_of(QuantType quant);

// Rounds to the type's nearest number, with ties going to the even one. A NaN stays NaN in e4m3, and becomes 0 in the
// integer types.
float round_to(QuantType quant, float value);

// These convert between a number that the type holds exactly and its byte.
uint8_t encode(QuantType quant, float number);
float decode(QuantType quant, uint8_t byte);

}  // namespace ingot::ir
