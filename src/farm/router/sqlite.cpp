#include <fcntl.h>
#include <sqlite3.h>

#include <filesystem>

#include "base/descriptor.h"
#include "farm/refusal.h"
#include "farm/router/database.h"

namespace ingot::farm {
namespace {

constexpr int kBusyMilliseconds = 10000;

using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

class Sqlite final : public Connection {
 public:
  explicit Sqlite(const std::string& file) : file_(file) {
    // The database holds the secret that signs keys, so only its owner may read it. SQLite gives its other files the
    // same mode.
    if (const Descriptor made(open(file.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600));
        !made && errno != EEXIST) {
      refuse_for_errno("create the database " + file);
    }
    sqlite3* opened = nullptr;
    const int code = sqlite3_open_v2(file.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
    database_.reset(opened);
    check(code);
    sqlite3_busy_timeout(opened, kBusyMilliseconds);
    query("PRAGMA journal_mode = WAL");
    query("PRAGMA synchronous = NORMAL");  // Together with sync_sqlite, this is as safe as FULL.
    // The size is in KiB. It is large because random ids touch pages all over their indexes.
    query("PRAGMA cache_size = -16384");
    // The interval is in pages. It is long because every request waits during a checkpoint, whose scattered writes take
    // longer in a large database.
    query("PRAGMA wal_autocheckpoint = 8192");
  }

 private:
  const Dialect& dialect() const override {
    static const Dialect words{{"{now}", "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"},
                               {"{serial}", "INTEGER PRIMARY KEY"},
                               {"{skip_locked}", ""},
                               {"{begin}", "BEGIN IMMEDIATE"},
                               {"{exclusive}", "SELECT 1"},
                               {"{vacuum_tasks_often}", "SELECT 1"}};
    return words;
  }

  // Prepares a statement once. There are few statements, since no value is ever part of their text.
  sqlite3_stmt* prepared(const std::string& sql) {
    if (const auto found = statements_.find(sql); found != statements_.end()) return found->second.get();
    sqlite3_stmt* made = nullptr;
    check(sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &made, nullptr));
    statements_.emplace(sql, Statement(made, sqlite3_finalize));
    return made;
  }

  Rows execute(const std::string& sql, const Parameters& parameters) override {
    sqlite3_stmt* statement = prepared(sql);
    const Statement reset_at_the_end(statement, sqlite3_reset);
    for (size_t i = 0; i < parameters.size(); ++i) {
      const int index = sqlite3_bind_parameter_index(statement, strformat("${}", i + 1).c_str());
      const auto* text = std::get_if<std::string>(&parameters[i]);
      check(text != nullptr
                ? sqlite3_bind_text64(statement, index, text->data(), text->size(), SQLITE_STATIC, SQLITE_UTF8)
                : sqlite3_bind_int64(statement, index, std::get<int64_t>(parameters[i])));
    }
    Rows rows;
    int code = 0;
    while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
      Row& row = rows.emplace_back();
      for (int column = 0; column < sqlite3_column_count(statement); ++column) {
        const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
        row.columns.emplace(sqlite3_column_name(statement, column), text != nullptr ? text : "");
      }
    }
    if (code != SQLITE_DONE) check(code);
    return rows;
  }

  void check(int code) const {
    if (code == SQLITE_OK) return;
    const int error = code == SQLITE_IOERR ? sqlite3_system_errno(database_.get()) : 0;
    if (code == SQLITE_FULL || error == ENOSPC || error == EDQUOT || error == EFBIG) {
      refuse(Status::disk_full, "the disk of the router's database is full");
    }
    refuse(code == SQLITE_BUSY ? Status::unavailable : Status::internal, "the database {}: {}", file_,
           sqlite3_errmsg(database_.get()));
  }

  std::string file_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_{nullptr, sqlite3_close};
  std::map<std::string, Statement> statements_;
};

}  // namespace

std::unique_ptr<Connection> open_sqlite(const std::string& file) { return std::make_unique<Sqlite>(file); }

// Syncs the write-ahead log. Closing a file drops the process's POSIX locks on it, but SQLite keeps its locks on its
// other files. What it moves out of the log, it syncs itself.
void sync_sqlite(const std::string& file) {
  const Descriptor log(open((std::filesystem::canonical(file) += "-wal").c_str(), O_RDONLY | O_CLOEXEC));
  if (!log && errno == ENOENT) return;
  if (!log) refuse(Status::unavailable, "the router can't open the log of its database: {}", system_reason());
  if (fdatasync(log.number()) != 0) refuse_for_errno("write the router's database");
}

}  // namespace ingot::farm
