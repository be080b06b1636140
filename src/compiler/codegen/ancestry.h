// Answers whether one launch is certain to have ended before another starts.
#pragma once

#include <span>
#include <vector>

#include "runtime/plan.h"

namespace ingot::codegen {

// The order that edges give the launches of one segment, which are numbered from 0 here.
//
// It uses vector clocks: the launches are covered by chains, and each knows the last of its ancestors in every chain.
// So its size grows with the number of launches times the number that can run side by side.
class Ancestry {
 public:
  Ancestry() = default;
  Ancestry(const Function& function, step::Segment segment);

  // Adds the next launch.
  void add(std::span<const int> after);

  bool precedes(int earlier, int later) const;
  // The first launch that may still be running when one with these edges starts, or the number of launches if none may.
  int first_unordered(std::span<const int> after) const;
  // The last launch of each chain. Whatever follows all of these follows every launch.
  std::vector<int> tails() const;

 private:
  using Clock = std::vector<int>;  // For each chain, how many of its launches have ended.

  Clock clock_after(std::span<const int> after) const;

  struct Place {
    int chain;
    int position;
    Clock clock;  // Once this launch has ended.
  };

  std::vector<Place> places_;
  std::vector<std::vector<int>> chains_;
};

// A launch's edges within its segment, numbered as Ancestry takes them.
std::vector<int> edges_within(const Launch& launch, step::Segment segment);

// The function's steps, or else one segment of all its launches.
Steps steps_of(const Function& function);

}  // namespace ingot::codegen
