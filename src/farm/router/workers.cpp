#include "farm/router/workers.h"

#include "farm/digest.h"
#include "farm/router/words.h"
#include "farm/task.h"

namespace ingot::farm {
namespace {

constexpr std::string_view kIsHeld = "id = $1 AND attempt = $2 AND holder = $3 AND state = 'started'";
constexpr size_t kMostPieceBytes = 1 << 16;

std::string holder_of(const Caller& caller, const std::string& claim) {
  if (!is_hex(claim, kClaimDigits)) {
    refuse(Status::bad_request, "the header {} must have {} random hexadecimal digits", kClaimHeader, kClaimDigits);
  }
  return sha256(caller.key + claim);
}

// Returns an UPDATE without its WHERE, which requeues or ends tasks that have lost their workers.
std::string put_back(std::string_view most_attempts) {
  return strformat(
      "UPDATE tasks SET holder = '', "
      "  state = CASE WHEN revoked <> 0 THEN 'cancelled' WHEN attempt < {0} THEN 'pending' ELSE 'failed' END,"
      "  ended = CASE WHEN revoked = 0 AND attempt < {0} THEN 0 ELSE {{now}} END,"
      "  error = CASE WHEN attempt < {0} THEN '' ELSE 'its worker was lost in each of ' || attempt || ' attempt(s)' "
      "END",
      most_attempts);
}

[[noreturn]] void refuse_lost(const AttemptId& attempt) {
  refuse(Status::conflict, "attempt {} doesn't hold task {}: the task was cancelled, or its lease ran out",
         attempt.number, attempt.task);
}

}  // namespace

AttemptId::AttemptId(std::string task, int64_t number, const Caller& caller, const std::string& claim)
    : task(std::move(task)), number(number), holder(holder_of(caller, claim)) {}

Json Workers::announce(const Caller& caller, const std::string& id, const Json& description) {
  std::vector<std::string> hardware = texts_field(description, "specs");
  if (hardware.empty()) refuse(Status::bad_request, "a worker must offer one or more 'specs'");
  for (std::string& spec : hardware) spec = hardware_of(spec);
  const Tags tags = tags_field(description, "tags");
  const Json kept{{"tags", tags},
                  {"host", text_field(description, "host")},
                  {"device", text_field(description, "device")},
                  {"version", text_field(description, "version")}};
  const Rows changed = database_.query(
      "INSERT INTO workers VALUES ($1, $2, $3, $4, $5, $6, {now} + $7) ON CONFLICT (id) DO UPDATE SET "
      "hardware = excluded.hardware, routing = excluded.routing, description = excluded.description, "
      "lease = excluded.lease WHERE workers.key_id = excluded.key_id RETURNING id",
      {id, caller.key, caller.user, to_column(hardware), tags.contains("routing") ? tags.at("routing") : "",
       to_text(kept), lease_});
  if (changed.empty()) refuse(Status::conflict, "a worker with another key has the id {}", id);
  return {{"lease_ms", lease_}, {"user", caller.user}, {"shared", caller.shared}};
}

Json Workers::list_live(const Caller& caller) {
  Json workers = Json::array();
  const Rows rows = database_.query(
      "SELECT workers.*, keys.shared, tasks.worker AS busy FROM workers JOIN keys ON keys.id = workers.key_id "
      "LEFT JOIN (SELECT DISTINCT worker FROM tasks WHERE state = 'started') AS tasks ON tasks.worker = workers.id "
      "WHERE workers.lease > {now} AND (keys.shared = 1 OR workers.owner = $1 OR $2 = 1) "
      "ORDER BY workers.hardware, workers.id",
      {caller.user, int64_t{caller.has(scope::kAdmin)}});
  for (const Row& row : rows) {
    Json worker = Json::parse(row.text("description"));
    worker.update({{"id", row.text("id")},
                   {"user", row.text("owner")},
                   {"shared", row.number("shared") != 0},
                   {"specs", words_of(row.text("hardware"))},
                   {"busy", !row.text("busy").empty()}});
    workers.push_back(std::move(worker));
  }
  return {{"workers", workers}};
}

int64_t Workers::count_live() {
  return database_.query("SELECT count(*) AS n FROM workers WHERE lease > {now}").at(0).number("n");
}

Json Workers::claim(const Caller& caller, const std::string& worker, const std::string& claim) {
  const std::string holder = holder_of(caller, claim);
  Rows taken = database_.query(
      "UPDATE tasks SET state = 'started', attempt = attempt + 1, worker = $1, holder = $3, lease = {now} + $4, "
      "started = {now} WHERE number = ("
      "  SELECT number FROM tasks WHERE state = 'pending'"
      "    AND ($5 = 1 OR owner || '' = $6)"
      "    AND routing = (SELECT routing FROM workers WHERE id = $1 AND key_id = $2)"
      "    AND (SELECT hardware FROM workers WHERE id = $1) LIKE '% ' || hardware || ' %'"
      "    AND (SELECT 1 FROM tasks WHERE state = 'started' AND holder = $3 LIMIT 1) IS NULL"
      "  ORDER BY created, number LIMIT 1 {skip_locked}) "
      "RETURNING id, attempt, request, may_run_code",
      {worker, caller.key, holder, lease_, int64_t{caller.shared}, caller.user});
  if (taken.empty()) {
    if (database_.query("SELECT 1 FROM workers WHERE id = $1 AND key_id = $2", {worker, caller.key}).empty()) {
      refuse(Status::not_found, "worker {} has not registered with this key", worker);
    }
    taken = database_.query(
        "SELECT id, attempt, request, may_run_code FROM tasks WHERE state = 'started' AND holder = $1", {holder});
  }
  if (taken.empty()) return {{"task", nullptr}};
  return {{"task", taken[0].text("id")},
          {"attempt", taken[0].number("attempt")},
          {"request", Json::parse(taken[0].text("request"))},
          {"may_run_code", taken[0].number("may_run_code") != 0}};
}

std::string Workers::check_held(const AttemptId& attempt) {
  const std::string sql = strformat("SELECT {} AS space FROM tasks WHERE {}", kSpaceOfAttempt, kIsHeld);
  const Rows found = database_.query(sql, {attempt.task, attempt.number, attempt.holder});
  if (found.empty()) refuse_lost(attempt);
  return found[0].text("space");
}

// A piece that is sent again has the same offset, and so is stored only once.
void Workers::add_to_log(const AttemptId& attempt, const Json& news) {
  const std::string text = text_field(news, "log", kMostPieceBytes);
  const int64_t offset = count_field(news, "log_offset");
  if (text.empty()) return;
  if (offset + std::ssize(text) > kMostLogBytes) refuse(Status::too_large, "a log has at most {} bytes", kMostLogBytes);
  database_.query(
      strformat("INSERT INTO logs SELECT id, attempt * $4 + $5, $6, {{now}} FROM tasks WHERE {} ON CONFLICT DO NOTHING",
                kIsHeld),
      {attempt.task, attempt.number, attempt.holder, kMostLogBytes, offset, text});
}

Json Workers::heartbeat(const AttemptId& attempt, const Json& news) {
  const std::string sql = strformat("UPDATE tasks SET lease = {{now}} + $4 WHERE {} RETURNING id", kIsHeld);
  if (database_.query(sql, {attempt.task, attempt.number, attempt.holder, lease_}).empty()) refuse_lost(attempt);
  add_to_log(attempt, news);
  return Json::object();
}

Json Workers::finish(const AttemptId& attempt, const Json& outcome) {
  const std::string error = text_field(outcome, "error", kMostErrorBytes);
  const Json& given = field(outcome, "result", Json::value_t::object);
  if (error.empty() == given.is_null()) refuse(Status::bad_request, "an attempt ends with a 'result' or an 'error'");
  const FileId result = error.empty() ? parse_file_id(given) : FileId();
  const Parameters ending{attempt.task, attempt.number, attempt.holder, error.empty() ? "completed" : "failed",
                          error,        result.hash,    result.size};
  const std::string end = strformat(
      "UPDATE tasks SET state = $4, error = $5, result_hash = $6, result_size = $7, ended = {{now}} "
      "WHERE {} AND ($4 = 'failed' OR {}) RETURNING id",
      kIsHeld, is_whole(kSpaceOfAttempt, "$6", "$7"));
  if (!database_.query(end, ending).empty()) return Json::object();
  const char* ended_so =
      "SELECT 1 FROM tasks WHERE id = $1 AND attempt = $2 AND holder = $3 AND state = $4 AND error = $5 AND "
      "result_hash = $6 AND result_size = $7";
  if (!database_.query(ended_so, ending).empty()) return Json::object();
  check_held(attempt);
  refuse(Status::bad_request, "the result has not been uploaded");
}

Json Workers::release(const AttemptId& attempt) {
  database_.query(strformat("{} WHERE {}", put_back("$4"), kIsHeld),
                  {attempt.task, attempt.number, attempt.holder, most_attempts_});
  return Json::object();
}

http::Response Workers::input(const AttemptId& attempt, const std::string& hash, const std::string& range) {
  check_held(attempt);
  const Rows found = database_.query("SELECT space FROM inputs WHERE task = $1 AND hash = $2", {attempt.task, hash});
  if (found.empty()) refuse(Status::not_found, "task {} has no file {}", attempt.task, hash);
  return files_.send(found[0].text("space"), hash, range);
}

int64_t Workers::expire_leases(int64_t now) {
  database_.query("DELETE FROM workers WHERE lease < {now} - 86400000");
  const std::string sql = put_back("$1") + " WHERE state = 'started' AND lease < $2 RETURNING id";
  return std::ssize(database_.query(sql, {most_attempts_, now}));
}

}  // namespace ingot::farm
