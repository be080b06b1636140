// Submits a task, follows it and downloads its result, on the user's machine.
#pragma once

#include "farm/client/client.h"
#include "farm/task.h"

namespace ingot::farm {

// A task, with where its files lie on this machine.
struct Submission {
  TaskRequest task;
  std::map<std::string, std::filesystem::path> sources;  // By their paths in the task.
};

// Takes a task whose options name this machine's files and datasets. Finds all the files that go with those, and hashes
// them.
Submission gather(TaskRequest task, bool refresh_manifest, Reporter& reporter);

// Creates the task, uploads what the router lacks, and starts it. `created` gets its id before the uploads.
std::string submit(Client& client, const Submission& submission,
                   const std::function<void(const std::string&)>& created);

// Returns the task once it has ended. `on_log` gets its log from the start.
Json follow(Client& client, const std::string& id, const Sink& on_log);

// Throws unless the task is completed.
void expect_completed(const Json& task);

// Returns the path that it wrote. If `path` is empty, the file is named after the task's id, with the extension of its
// kind.
std::filesystem::path download_result(Client& client, const Json& task, std::filesystem::path path);

// "/v1/tasks/ID". Refuses what can't be an id.
std::string route_of_task(const std::string& id);

}  // namespace ingot::farm
