#include "compiler/codegen/ancestry.h"

#include <algorithm>

namespace ingot::codegen {

Ancestry::Ancestry(const Function& function, step::Segment segment) {
  for (const Launch& launch : std::span(function.launches).subspan(segment.first, segment.count)) {
    add(edges_within(launch, segment));
  }
}

Ancestry::Clock Ancestry::clock_after(std::span<const int> after) const {
  Clock clock(chains_.size());
  for (const int earlier : after) {
    const Clock& known = places_[earlier].clock;
    for (size_t chain = 0; chain < known.size(); ++chain) clock[chain] = std::max(clock[chain], known[chain]);
  }
  return clock;
}

void Ancestry::add(std::span<const int> after) {
  Clock clock = clock_after(after);
  int chain = 0;
  while (chain < std::ssize(chains_) && clock[chain] < std::ssize(chains_[chain])) ++chain;
  if (chain == std::ssize(chains_)) {
    chains_.emplace_back();
    clock.push_back(0);
  }
  chains_[chain].push_back(static_cast<int>(places_.size()));
  const int position = clock[chain]++;
  places_.push_back({chain, position, std::move(clock)});
}

bool Ancestry::precedes(int earlier, int later) const {
  const Place& place = places_[earlier];
  const Clock& clock = places_[later].clock;
  return earlier < later && place.chain < std::ssize(clock) && place.position < clock[place.chain];
}

int Ancestry::first_unordered(std::span<const int> after) const {
  const Clock clock = clock_after(after);
  auto first = static_cast<int>(places_.size());
  for (size_t chain = 0; chain < chains_.size(); ++chain) {
    if (clock[chain] < std::ssize(chains_[chain])) first = std::min(first, chains_[chain][clock[chain]]);
  }
  return first;
}

std::vector<int> Ancestry::tails() const {
  std::vector<int> last;
  last.reserve(chains_.size());
  for (const std::vector<int>& chain : chains_) last.push_back(chain.back());
  return last;
}

std::vector<int> edges_within(const Launch& launch, step::Segment segment) {
  std::vector<int> after;
  for (const int earlier : launch.after) {
    if (earlier >= segment.first) after.push_back(earlier - segment.first);
  }
  return after;
}

Steps steps_of(const Function& function) {
  if (!function.steps.empty()) return function.steps;
  return {{step::Segment{0, static_cast<int>(function.launches.size())}}};
}

}  // namespace ingot::codegen
