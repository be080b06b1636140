// Stream compaction of keys on the CPU. A task is one row of keys.
//
// Config: kWidth, the keys in a row; keys(args), counts(args) and result(args); and capacity(args), the result's
// length.
#pragma once

#include "cpu/base.h"

namespace ingot {

template <class Config>
INGOT_INLINE void compact(const typename Config::Args& args, i64 first_row, i64 end_row) {
  int place = 0;
  for (i64 row = 0; row < first_row; ++row) place += Config::counts(args)[row];
  for (i64 i = first_row * Config::kWidth; i < end_row * Config::kWidth && place < Config::capacity(args); ++i) {
    const i64 key = Config::keys(args)[i];
    if (key >= 0) Config::result(args)[place++] = key;
  }
}

}  // namespace ingot
