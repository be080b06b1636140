// Elementwise work and reductions. A task is kRows rows, and one thread does all of a row.
#pragma once

#include "cpu/base.h"

namespace ingot {

// Generated code expects a team of threads for each row. On the CPU the team has one member.
struct Team {
  static constexpr int member = 0;
  static constexpr bool active = true;

  template <class Values, class Combine>
  INGOT_INLINE void reduce(Values&, Combine) const {}
};

template <class Config>
INGOT_INLINE void rows(const typename Config::Args& args, i64 first_task, i64 end_task) {
  using Index = typename Config::Index;
  const Index end = least<i64>(end_task * Config::kRows, Config::rows(args));
  for (Index row = first_task * Config::kRows; row < end; ++row) Config::row(args, Team{}, row);
}

}  // namespace ingot
