// Workers, and their attempts at tasks. An attempt holds its task under a lease, and its number fences off earlier
// ones.
#pragma once

#include "farm/router/files.h"
#include "farm/router/keys.h"

namespace ingot::farm {

// An attempt as a request names it. It may no longer hold its task.
struct AttemptId {
  std::string task;
  int64_t number = 0;
  std::string holder;

  AttemptId(std::string task, int64_t number, const Caller& caller, const std::string& claim);
};

class Workers {
 public:
  Workers(Database& database, Files& files, int64_t lease_milliseconds, int most_attempts)
      : database_(database), files_(files), lease_(lease_milliseconds), most_attempts_(most_attempts) {}

  // Registers a worker, or renews its lease.
  Json announce(const Caller& caller, const std::string& id, const Json& description);
  // Lists the live workers that serve the caller's user, or all of them for an admin.
  Json list_live(const Caller& caller);
  int64_t count_live();

  // "task" is null if there is none. The same `claim` gets the same task again, in case the answer was lost.
  // Only a shared key gets another user's task, and every other route of a worker needs a claim that succeeded.
  Json claim(const Caller& caller, const std::string& worker, const std::string& claim);
  // These refuse an attempt that no longer holds its task.
  std::string check_held(const AttemptId& attempt);  // Returns the space of its files.
  Json heartbeat(const AttemptId& attempt, const Json& news);
  Json finish(const AttemptId& attempt, const Json& outcome);
  http::Response input(const AttemptId& attempt, const std::string& hash, const std::string& range);

  // Ends the attempt's lease now, if it still has one.
  Json release(const AttemptId& attempt);
  // Puts back the tasks whose leases have run out, or fails those that have had all their attempts. Returns how many.
  int64_t expire_leases(int64_t now);

 private:
  void add_to_log(const AttemptId& attempt, const Json& news);

  Database& database_;
  Files& files_;
  int64_t lease_;
  int64_t most_attempts_;
};

}  // namespace ingot::farm
