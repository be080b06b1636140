#include "farm/router/tasks.h"

#include "farm/digest.h"
#include "farm/task.h"

namespace ingot::farm {
namespace {

// These are all the columns but the request, which may be large.
constexpr std::string_view kColumns =
    "number, id, owner, kind, arch, routing, tags, state, attempt, error, result_hash, result_size, created, started, "
    "ended";
constexpr std::string_view kIsOwn = "id = $1 AND owner || '' = $2";
// $3 says whether the caller is an admin.
constexpr std::string_view kIsVisible = "id = $1 AND (owner || '' = $2 OR $3 = 1)";
constexpr int64_t kMostListed = 1000;
constexpr int64_t kMostLogPieces = 200;

// Returns SQL that selects the inputs of the task $1 which are not complete yet.
std::string select_missing_inputs() {
  return "SELECT hash FROM inputs WHERE task = $1 AND NOT " + is_whole("inputs.space", "inputs.hash", "inputs.size");
}

Json time_of(const Row& task, std::string_view column) {
  return task.number(column) == 0 ? Json() : Json(task.number(column));
}

}  // namespace

Json describe_task(const Row& task) {
  const std::string& state = task.text("state");
  return {
      {"id", task.text("id")},
      {"user", task.text("owner")},
      {"kind", task.text("kind")},
      {"state", state == "new" ? "pending" : state},
      {"awaits_files", state == "new"},
      {"arch", task.text("arch")},
      {"routing", task.text("routing")},
      {"tags", Json::parse(task.text("tags"))},
      {"attempt", task.number("attempt")},
      {"error", state == "failed" ? Json(task.text("error")) : Json()},
      {"result", state == "completed" ? to_json(FileId{task.text("result_hash"), task.number("result_size")}) : Json()},
      {"created", time_of(task, "created")},
      {"started", time_of(task, "started")},
      {"ended", time_of(task, "ended")}};
}

Row Tasks::find_visible(const Caller& caller, const std::string& id) {
  Rows found =
      database_.query(strformat("SELECT {}, {} AS space FROM tasks WHERE {}", kColumns, kSpaceOfAttempt, kIsVisible),
                      {id, caller.user, int64_t{caller.has(scope::kAdmin)}});
  if (found.empty()) refuse(Status::not_found, "{} has no task {}", caller.user, id);
  return std::move(found[0]);
}

Row Tasks::find_own(const Caller& caller, const std::string& id) {
  Row task = find_visible(caller, id);
  if (task.text("owner") == caller.user) return task;
  refuse(Status::not_found, "task {} belongs to {}, and an admin can only list, show and cancel another user's task",
         id, task.text("owner"));
}

Json Tasks::missing_inputs(const std::string& id) {
  Json missing = Json::array();
  for (const Row& row : database_.query(select_missing_inputs(), {id})) missing.push_back(row.text("hash"));
  return missing;
}

Json Tasks::create(const Caller& caller, const std::string& id, const Json& request) {
  const TaskRequest task = parse_task(request);
  if (task.has_plugins() && !caller.has(scope::kPlugins)) {
    refuse(Status::forbidden, "plugins are native code, so this task takes a key with the scope '{}'", scope::kPlugins);
  }
  std::map<std::string, int64_t> sizes;
  for (const auto& [path, file] : task.files) {
    files_.check_size(file);
    if (sizes.emplace(file.hash, file.size).first->second != file.size) {
      refuse(Status::bad_request, "'{}' has the hash of another file, but not its size", path);
    }
  }
  const std::string text = to_text(to_json(task));
  const std::string space = space_of_user(caller.user);
  Rows made;
  database_.transaction([&](Connection& sql) {
    made = sql.query(
        strformat("INSERT INTO tasks (id, owner, kind, arch, hardware, routing, tags, request, may_run_code, state, "
                  "created, key_id) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 'new', {{now}}, $10) "
                  "ON CONFLICT DO NOTHING RETURNING {}",
                  kColumns),
        {id, caller.user, task.kind, task.arch, hardware_of(task.arch), task.routing, to_text(task.tags), text,
         int64_t{caller.has(scope::kPlugins)}, caller.key});
    if (made.empty()) return;
    // The files are locked in the order of their hashes, so that two tasks with the same files can't deadlock.
    for (const auto& [hash, size] : sizes) {
      sql.query("INSERT INTO inputs VALUES ($1, $2, $3, $4)", {id, space, hash, size});
      // `used` is set a second ahead, so that other tasks skip the update meanwhile. Otherwise all the tasks that share
      // a file would queue for its row.
      sql.query(
          "UPDATE files SET used = {now} + 1000 WHERE space = $1 AND hash = $2 AND state = 'whole' AND used + 0 < "
          "{now}",
          {space, hash});
    }
  });
  if (made.empty()) {
    made = database_.query(strformat("SELECT {} FROM tasks WHERE {} AND request = $3", kColumns, kIsOwn),
                           {id, caller.user, text});
    if (made.empty()) refuse(Status::conflict, "another task has the id {}", id);
  }
  Json json = describe_task(made[0]);
  json["missing"] = missing_inputs(id);
  return json;
}

Json Tasks::start(const Caller& caller, const std::string& id) {
  const Rows changed = database_.query(
      strformat(
          "UPDATE tasks SET state = 'pending' WHERE {} AND state || '' = 'new' AND ({} LIMIT 1) IS NULL RETURNING {}",
          kIsOwn, select_missing_inputs(), kColumns),
      {id, caller.user});
  if (!changed.empty()) return describe_task(changed[0]);
  const Row task = find_own(caller, id);
  if (task.text("state") != "new") return describe_task(task);
  const Json missing = missing_inputs(id);
  if (missing.empty()) refuse(Status::unavailable, "the task's last file has only just come; start it again");
  refuse(Status::conflict, "{} of the task's files have not been uploaded, such as {}", missing.size(),
         missing[0].get<std::string>());
}

Json Tasks::cancel(const Caller& caller, const std::string& id) {
  const Rows changed = database_.query(
      strformat("UPDATE tasks SET state = 'cancelled', ended = {{now}} WHERE {} AND ended = 0 RETURNING {}", kIsVisible,
                kColumns),
      {id, caller.user, int64_t{caller.has(scope::kAdmin)}});
  if (changed.empty())
    refuse(Status::conflict, "task {} has ended: it is {}", id, find_visible(caller, id).text("state"));
  return describe_task(changed[0]);
}

Json Tasks::list(const Caller& caller, const std::string& user, const std::string& before, int64_t most) {
  if (most < 1 || most > kMostListed) refuse(Status::bad_request, "'limit' must be from 1 to {}", kMostListed);
  const bool is_admin = caller.has(scope::kAdmin);
  if (!is_admin && !user.empty() && user != caller.user) {
    refuse(Status::forbidden, "listing another user's tasks takes the scope '{}'", scope::kAdmin);
  }
  Parameters parameters{before.empty() ? INT64_MAX : find_visible(caller, before).number("number"), most};
  const bool of_everyone = is_admin && user.empty();
  if (!of_everyone) parameters.emplace_back(user.empty() ? caller.user : user);
  const std::string sql = strformat("SELECT {} FROM tasks WHERE number < $1 {} ORDER BY number DESC LIMIT $2", kColumns,
                                    of_everyone ? "" : "AND owner = $3");
  Json tasks = Json::array();
  for (const Row& task : database_.query(sql, parameters)) tasks.push_back(describe_task(task));
  return {{"tasks", tasks}};
}

Json Tasks::log(const Caller& caller, const std::string& id, int64_t from) {
  // The task is read first: if it has ended, its log is complete.
  const Row task = find_own(caller, id);
  const Rows pieces =
      database_.query("SELECT place, content FROM logs WHERE task = $1 AND place >= $2 ORDER BY place LIMIT $3",
                      {id, from, kMostLogPieces});
  std::string text;
  for (const Row& piece : pieces) {
    text += piece.text("content");
    from = piece.number("place") + 1;
  }
  return {{"task", describe_task(task)}, {"text", text}, {"next", from}};
}

http::Response Tasks::result(const Caller& caller, const std::string& id, const std::string& range) {
  const Row task = find_own(caller, id);
  if (task.text("state") != "completed") {
    refuse(Status::conflict, "task {} has no result: it is {}", id, text_field(describe_task(task), "state"));
  }
  return files_.send(task.text("space"), task.text("result_hash"), range);
}

std::map<std::string, int64_t> Tasks::count_open() {
  const auto count = [&](std::string_view state) {
    return database_.query(strformat("SELECT count(*) AS n FROM tasks WHERE state = '{}'", state)).at(0).number("n");
  };
  return {{"pending", count("new") + count("pending")}, {"started", count("started")}};
}

void Tasks::sweep(int64_t keep_milliseconds) {
  database_.query(
      "UPDATE tasks SET state = 'failed', ended = {now}, error = 'its upload was never finished' "
      "WHERE state = 'new' AND created < {now} - $1",
      {keep_milliseconds});
  database_.query("DELETE FROM inputs WHERE (SELECT ended FROM tasks WHERE tasks.id = inputs.task) <> 0");
  database_.query("DELETE FROM logs WHERE written < {now} - $1", {keep_milliseconds});
}

}  // namespace ingot::farm
