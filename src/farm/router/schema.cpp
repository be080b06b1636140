// The router's tables. A version is a list of statements: add one, and never edit those that have been released.
#include "base/error.h"
#include "farm/router/database.h"

namespace ingot::farm {
namespace {

// Times are milliseconds since 1970, and 0 means never. Lists have a space before and after each word.
// The indexes that a task's life uses hold only tasks in one state, so those that have ended cost nothing.
const std::vector<const char*> kVersion1{
    R"(CREATE TABLE keys (
         id TEXT PRIMARY KEY,
         parent TEXT NOT NULL,  -- The key that made it, or '' for the router's own.
         owner TEXT NOT NULL,
         scopes TEXT NOT NULL,
         created BIGINT NOT NULL,
         expires BIGINT NOT NULL,
         revoked BIGINT NOT NULL DEFAULT 0))",
    "CREATE INDEX keys_by_parent ON keys (parent)",

    R"(CREATE TABLE workers (
         id TEXT PRIMARY KEY,
         key_id TEXT NOT NULL,
         owner TEXT NOT NULL,
         hardware TEXT NOT NULL,
         routing TEXT NOT NULL,
         description TEXT NOT NULL,  -- JSON.
         lease BIGINT NOT NULL))",

    R"(CREATE TABLE tasks (
         number {serial},
         id TEXT NOT NULL UNIQUE,
         owner TEXT NOT NULL,
         kind TEXT NOT NULL,
         arch TEXT NOT NULL,
         hardware TEXT NOT NULL,
         routing TEXT NOT NULL,
         tags TEXT NOT NULL,
         request TEXT NOT NULL,  -- JSON.
         may_run_code BIGINT NOT NULL,
         state TEXT NOT NULL,    -- The API's, or 'new' for a pending task whose files are still to come.
         attempt BIGINT NOT NULL DEFAULT 0,
         worker TEXT NOT NULL DEFAULT '',
         holder TEXT NOT NULL DEFAULT '',  -- A hash of the worker's key and of its secret for this attempt.
         lease BIGINT NOT NULL DEFAULT 0,
         error TEXT NOT NULL DEFAULT '',
         result_hash TEXT NOT NULL DEFAULT '',
         result_size BIGINT NOT NULL DEFAULT 0,
         created BIGINT NOT NULL,
         started BIGINT NOT NULL DEFAULT 0,
         ended BIGINT NOT NULL DEFAULT 0))",
    "CREATE INDEX tasks_by_owner ON tasks (owner, number)",
    "CREATE INDEX tasks_new ON tasks (created) WHERE state = 'new'",
    "CREATE INDEX tasks_pending ON tasks (routing, created, number) WHERE state = 'pending'",
    "CREATE INDEX tasks_started ON tasks (holder) WHERE state = 'started'",
    "{vacuum_tasks_often}",

    // The input files of tasks that have not ended, or have only just ended.
    R"(CREATE TABLE inputs (
         task TEXT NOT NULL,
         space TEXT NOT NULL,
         hash TEXT NOT NULL,
         size BIGINT NOT NULL,
         PRIMARY KEY (task, hash)))",
    "CREATE INDEX inputs_by_file ON inputs (space, hash)",

    R"(CREATE TABLE logs (
         task TEXT NOT NULL,
         place BIGINT NOT NULL,  -- The offset in the attempt's log, after the room of earlier attempts.
         content TEXT NOT NULL,
         written BIGINT NOT NULL,
         PRIMARY KEY (task, place)))",
    "CREATE INDEX logs_by_age ON logs (written)",

    // A row is written before its object and removed after it, so the storage holds nothing that the sweep can't find.
    R"(CREATE TABLE files (
         object TEXT PRIMARY KEY,
         space TEXT NOT NULL,   -- Whose it is: a user's, or an attempt's.
         hash TEXT NOT NULL,
         size BIGINT NOT NULL,
         state TEXT NOT NULL,   -- 'partial', 'whole' or 'doomed'.
         upload TEXT NOT NULL,  -- The storage's name for a multipart upload, or ''.
         used BIGINT NOT NULL))",
    "CREATE INDEX files_by_hash ON files (space, hash)",
    "CREATE INDEX files_by_age ON files (used)",

    R"(CREATE TABLE parts (
         object TEXT NOT NULL,
         part BIGINT NOT NULL,
         receipt TEXT NOT NULL,
         PRIMARY KEY (object, part)))",
};

const std::vector<const char*> kVersion2{
    // Whether a worker with this key takes every user's tasks. A key whose maker is unknown doesn't.
    "ALTER TABLE keys ADD COLUMN shared BIGINT NOT NULL DEFAULT 0",
    R"(UPDATE keys SET shared = 1
       WHERE (parent = '' OR parent IN (SELECT id FROM keys WHERE scopes LIKE '% admin %'))
         AND (scopes LIKE '% admin %' OR
              (scopes LIKE '% embedded-register %' AND scopes NOT LIKE '% tasks %' AND scopes NOT LIKE '% keys %')))",
    "CREATE INDEX keys_by_owner ON keys (owner)",

    // The key that sent the task, which version 1 didn't record.
    "ALTER TABLE tasks ADD COLUMN key_id TEXT NOT NULL DEFAULT ''",
    // Whether its sender was revoked before it ended. Such a task never waits for another attempt.
    "ALTER TABLE tasks ADD COLUMN revoked BIGINT NOT NULL DEFAULT 0",

    // Take back each started task whose worker would no longer be allowed to claim it.
    R"(UPDATE tasks SET state = 'pending', holder = '' WHERE state = 'started' AND NOT EXISTS (
         SELECT 1 FROM workers JOIN keys ON keys.id = workers.key_id
         WHERE workers.id = tasks.worker AND (keys.shared = 1 OR keys.owner = tasks.owner)))",
    R"(UPDATE tasks SET revoked = 1
       WHERE ended = 0 AND owner IN (SELECT owner FROM keys WHERE revoked <> 0) AND owner NOT IN (
         SELECT owner FROM keys WHERE revoked = 0 AND (expires = 0 OR expires > {now})
           AND (scopes LIKE '% tasks %' OR scopes LIKE '% admin %')))",
    "UPDATE tasks SET state = 'cancelled', ended = {now} WHERE revoked = 1 AND state <> 'started'",
};

const std::vector<std::vector<const char*>> kVersions{kVersion1, kVersion2};

}  // namespace

void migrate(Database& database) {
  database.transaction([](Connection& sql) {
    sql.query("{exclusive}");
    sql.query("CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)");
    sql.query("INSERT INTO settings VALUES ('schema', '0') ON CONFLICT DO NOTHING");
    const int64_t found = sql.query("SELECT value FROM settings WHERE name = 'schema'").at(0).number("value");
    if (found > std::ssize(kVersions)) {
      fail("the database's schema has version {}, but this router reads up to version {}; use a later Ingot", found,
           kVersions.size());
    }
    for (int64_t version = found; version < std::ssize(kVersions); ++version) {
      for (const char* statement : kVersions.at(version)) sql.query(statement);
      sql.query("UPDATE settings SET value = $1 WHERE name = 'schema'", {std::to_string(version + 1)});
    }
  });
}

}  // namespace ingot::farm
