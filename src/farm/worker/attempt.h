// One attempt at a task: fetch its files, run its command within limits, and send back how that went.
#pragma once

#include <atomic>

#include "farm/task.h"
#include "farm/worker/task_log.h"
#include "farm/worker/worker.h"

namespace ingot::farm {

class Attempt {
 public:
  // `client` sends the claim's header, and `claimed` is the router's answer to the claim.
  Attempt(const Client& client, Json claimed, const Limits& limits, std::chrono::milliseconds beat_limit);

  // Returns what became of it, for the worker's own log.
  std::string run();
  // Renews the lease and sends the log so far. Another thread calls it while `run` works.
  void beat();
  // Lets another worker have the task at once. Another thread calls it when the process is about to end.
  void release();

 private:
  FileId produce();
  void execute(const std::vector<std::string>& command, const std::filesystem::path& folder);
  void transfer(const std::function<void(Client&)>& move);
  void send_log(Client& client);
  void check_held() const;

  Client for_beats_;  // It is only ever copied, since two threads send heartbeats.
  Client client_;
  Json claimed_;
  std::string route_;
  Limits limits_;
  std::chrono::steady_clock::time_point deadline_;
  TaskLog log_;
  std::atomic<bool> lost_ = false;
  std::atomic<bool> missed_a_beat_ = false;
};

}  // namespace ingot::farm
