// A parallel loop over independent items, each of which is sequential work. A task is kItems of them.
#pragma once

#include "common/ordered.h"
#include "cpu/base.h"

namespace ingot {

template <class Config>
INGOT_INLINE void items(const typename Config::Args& args, i64 first_task, i64 end_task) {
  using Index = typename Config::Index;
  const Index end = least<i64>(end_task * Config::kItems, Config::count(args));
  for (Index item = first_task * Config::kItems; item < end; ++item) Config::run(args, item);
}

}  // namespace ingot
