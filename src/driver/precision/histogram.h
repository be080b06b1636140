// How the magnitudes of a tensor's elements are spread, over any number of samples.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ingot {

// The bins are of equal width, and end at a power of two. When a larger value comes, neighbours merge exactly, so one
// pass is enough, and the order of the samples changes nothing.
class Histogram {
 public:
  // Adds the finite values, and returns whether all of them were finite.
  bool add(std::span<const float> values);

  float peak() const { return peak_; }
  bool has_negatives() const { return has_negatives_; }
  // Returns the counts of the values that aren't zero, up to the bin that holds the peak. It is empty if there are
  // none.
  std::span<const int64_t> counts() const;
  double bin_width() const;

 private:
  void reach(float peak);

  static constexpr int kLog2Bins = 13;
  // With a smaller exponent, the number of bins in a unit of value would overflow a float.
  static constexpr int kLeastExponent = -100;

  std::vector<int64_t> counts_ = std::vector<int64_t>(size_t{1} << kLog2Bins);
  int exponent_ = kLeastExponent;  // The bins end at 2 to this power.
  float peak_ = 0;
  bool has_negatives_ = false;
};

}  // namespace ingot
