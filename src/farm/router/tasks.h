// Tasks as their users see them. Each change of state is one statement that names the state it expects.
#pragma once

#include "farm/router/files.h"
#include "farm/router/keys.h"

namespace ingot::farm {

Json describe_task(const Row& task);

class Tasks {
 public:
  Tasks(Database& database, Files& files) : database_(database), files_(files) {}

  // The client chooses the id, so that it can repeat the request. Adds "missing": the hashes still to upload.
  Json create(const Caller& caller, const std::string& id, const Json& request);
  Json start(const Caller& caller, const std::string& id);

  // An admin may do these three with any user's tasks.
  Json cancel(const Caller& caller, const std::string& id);
  Json get(const Caller& caller, const std::string& id) { return describe_task(find_visible(caller, id)); }
  // Lists tasks, the newest first. `before` and `user`, unless they are empty, keep only those older than that task and
  // those of that user.
  Json list(const Caller& caller, const std::string& user, const std::string& before, int64_t most);

  Json log(const Caller& caller, const std::string& id, int64_t from);
  http::Response result(const Caller& caller, const std::string& id, const std::string& range);

  // Counts the tasks that haven't ended, by their state.
  std::map<std::string, int64_t> count_open();
  // Fails the tasks that were never started, forgets old logs, and lets go of ended tasks' inputs.
  void sweep(int64_t keep_milliseconds);

 private:
  // The caller's own task, or for an admin anyone's.
  Row find_visible(const Caller& caller, const std::string& id);
  Row find_own(const Caller& caller, const std::string& id);
  Json missing_inputs(const std::string& id);

  Database& database_;
  Files& files_;
};

}  // namespace ingot::farm
