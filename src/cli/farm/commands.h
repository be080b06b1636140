// The commands of ingot-farm. Those that users see get their summaries from shared.h.
#pragma once

#include <chrono>

#include "cli/farm/shared.h"
#include "farm/client/client.h"

namespace ingot::cli {

Command router_command();
Command worker_command();
Command key_command();
Command workers_command();
Command tasks_command();
Command get_command();
Command download_command();
Command cancel_command();

// The hidden command by which `ingot` sends a task to a router.
Command submit_command();
// The hidden command by which a worker checks a model for native code, within the task's limits.
Command refuse_native_code_command();

inline Arguments router_arguments(farm::RouterAddress& router) {
  return router_arguments(router.host, router.key_file);
}
// A number and one of ms, s, m, h and d.
Argument duration_argument(std::string names, std::chrono::milliseconds& duration, std::string help);
// A number, and perhaps one of K, M and G, which are powers of 1,024.
Argument size_argument(std::string names, int64_t& bytes, std::string help);

// "2026-01-31 12:00:00" in UTC, from milliseconds. Empty for null.
std::string describe_time(const farm::Json& time);
std::string describe_tags(const farm::Json& tags);

}  // namespace ingot::cli
