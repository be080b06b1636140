#include "farm/client/submit.h"

#include <set>
#include <thread>

#include "farm/client/transfer.h"
#include "farm/digest.h"

namespace ingot::farm {
namespace {

using namespace std::chrono_literals;

void upload_missing(Client& client, const Submission& submission, const Json& missing) {
  auto wanted = missing.get<std::set<std::string>>();
  std::vector<std::string> paths;
  int64_t total = 0;
  for (const auto& [path, file] : submission.task.files) {
    if (wanted.erase(file.hash) == 0) continue;
    paths.push_back(path);
    total += file.size;
  }
  int64_t before = 0;
  for (const std::string& path : paths) {
    const FileId& file = submission.task.files.at(path);
    upload(client, "/v1/files/", submission.sources.at(path), file,
           [&](int64_t done) { client.reporter().progress("uploading", before + done, total); });
    before += file.size;
  }
}

// Explains why a task is still pending. The result is empty if a live worker could take it.
std::string why_it_waits(Client& client, const Json& task) {
  if (flag_field(task, "awaits_files")) {
    return "the task waits for its files. If the command that made it was stopped, cancel it and run that again";
  }
  const auto describe = [](const std::string& spec, const std::string& routing) {
    return routing.empty() ? spec : strformat("{} with --routing {}", spec, routing);
  };
  std::set<std::string> offered;
  const Json answer = client.call("GET", "/v1/workers");
  for (const Json& worker : answer.at("workers")) {
    // An admin is also shown the workers that serve only another user.
    if (!flag_field(worker, "shared") && text_field(worker, "user") != text_field(task, "user")) continue;
    const std::string routing = text_field(worker.at("tags"), "routing");
    for (const std::string& spec : texts_field(worker, "specs")) offered.insert(describe(spec, routing));
  }
  const std::string wanted = describe(hardware_of(text_field(task, "arch")), text_field(task, "routing"));
  if (offered.contains(wanted)) return "";
  return strformat("no live worker offers {}, so the task waits for one. On offer: {}", wanted,
                   offered.empty() ? "nothing" : join(offered, ", "));
}

}  // namespace

std::string route_of_task(const std::string& id) {
  if (!is_hex(id, kIdDigits)) fail("'{}' is not a task's id, which is {} hexadecimal digits", id, kIdDigits);
  return "/v1/tasks/" + id;
}

std::string submit(Client& client, const Submission& submission,
                   const std::function<void(const std::string&)>& created) {
  std::string id = random_hex(kIdDigits);
  const Json task = client.call("PUT", route_of_task(id), to_json(submission.task));
  created(id);
  try {
    upload_missing(client, submission, task.at("missing"));
    client.call("POST", route_of_task(id) + "/start");
  } catch (const Error&) {
    // Cancel the task, or it would seem pending until it expired. What was uploaded stays on the router for the next
    // try.
    client.set_patience(0s);
    try {
      client.call("POST", route_of_task(id) + "/cancel");
    } catch (const Error&) {
    }
    throw;
  }
  return id;
}

Json follow(Client& client, const std::string& id, const Sink& on_log) {
  int64_t from = 0;
  std::string said;
  auto next_look = std::chrono::steady_clock::now();
  for (std::chrono::milliseconds pause = 20ms;; pause = std::min<std::chrono::milliseconds>(pause * 5 / 4, 500ms)) {
    const Json news = client.call("GET", strformat("{}/log?from={}", route_of_task(id), from));
    const Json& task = news.at("task");
    from = news.at("next");
    if (const std::string text = news.at("text"); !text.empty()) {
      on_log(text);
      continue;
    }
    if (!task.at("ended").is_null()) return task;
    const bool pending = task.at("state") == "pending";
    if (pending && std::chrono::steady_clock::now() >= next_look) {
      next_look = std::chrono::steady_clock::now() + 5s;
      const std::string reason = why_it_waits(client, task);
      if (std::exchange(said, reason) != reason && !reason.empty()) client.reporter().note(reason);
    }
    client.reporter().progress(pending ? "waiting for a worker" : "running on a worker", 0, 0);
    std::this_thread::sleep_for(pause);
  }
}

void expect_completed(const Json& task) {
  const std::string id = text_field(task, "id");
  if (task.at("state") == "failed") fail("task {} failed: {}", id, text_field(task, "error", kMostErrorBytes));
  if (task.at("state") != "completed") fail("task {} is {}", id, text_field(task, "state"));
}

std::filesystem::path download_result(Client& client, const Json& task, std::filesystem::path path) {
  expect_completed(task);
  const std::string id = text_field(task, "id");
  const std::string route = route_of_task(id) + "/result";
  if (path.empty()) path = id + std::string(find_kind(text_field(task, "kind")).extension);
  const FileId file = parse_file_id(task.at("result"));
  download(client, route, file, path,
           [&](int64_t done) { client.reporter().progress("downloading", done, file.size); });
  return path;
}

}  // namespace ingot::farm
