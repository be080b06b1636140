// `ingot worker`
#pragma once

#include "farm/client/client.h"

namespace ingot::farm {

struct Limits {
  std::chrono::milliseconds time = std::chrono::hours(1);
  int64_t memory_bytes = 0;  // 0 for three quarters of the machine's, or of the container's if that is less.
};

struct WorkerOptions {
  RouterAddress router;
  std::vector<std::string> specs;  // Empty for all that this machine runs.
  Tags tags;
  Limits limits;
};

// The worker passes this a function that hands its task back, which another thread should call before the process ends.
using OnStop = std::function<void(std::function<void()>)>;

// Takes one task at a time, until the process is killed or its key is refused. `log` is called from two threads.
[[noreturn]] void run_worker(WorkerOptions options, Reporter& log, const OnStop& on_stop);

}  // namespace ingot::farm
