// What calibration finds out about a tensor, from which its 8-bit scale follows.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ingot {

// A few outlier channels of a transformer's activations are often far larger than the rest, which would then get few of
// int8's steps. SmoothQuant moves part of that spread into the weights, and needs these ranges along the last axis.
struct ChannelRanges {
  std::map<int64_t, float> outliers;  // By the channel's index.
  float others = 0;                   // The range of every other channel.

  bool operator==(const ChannelRanges&) const = default;
};

struct TensorRange {
  float peak = 0;                         // The largest magnitude to represent.
  std::optional<ChannelRanges> channels;  // Only a tensor with outlier channels has them.

  bool operator==(const TensorRange&) const = default;
};

// By the tensor's name in Graph::tensors, which is its name in the ONNX model.
using Ranges = std::map<std::string, TensorRange>;

// Takes each channel's largest magnitude, and returns nothing unless some stand out.
std::optional<ChannelRanges> find_outlier_channels(std::span<const float> peaks);

// Returns a range for each of `count` channels. Throws, naming `tensor`, if the ranges can't be that tensor's.
std::vector<float> range_of_each_channel(const ChannelRanges& ranges, int64_t count, std::string_view tensor);

}  // namespace ingot
