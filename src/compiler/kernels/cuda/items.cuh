// A parallel loop with one thread for each item. The items are independent, and each is sequential work.
//
// Config: kItems threads in a block; kShort, if the next kernel may start at once (PDL); count(args); run(args, item).
#pragma once

#include "common/ordered.h"
#include "cuda/base.cuh"

namespace ingot {

template <class Config>
INGOT_INLINE void items(const typename Config::Args& args, int block) {
  using Index = typename Config::Index;
  const Index item = static_cast<Index>(block) * Config::kItems + threadIdx.x;
  if constexpr (Config::kShort) let_next_kernel_start();
  await_earlier_kernels();
  if (item < Config::count(args)) Config::run(args, item);
}

}  // namespace ingot
