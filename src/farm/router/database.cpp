#include "farm/router/database.h"

#include "farm/refusal.h"

namespace ingot::farm {
namespace {

constexpr int kPostgresConnections = 16;
constexpr std::chrono::seconds kLongestWait{10};

}  // namespace

const std::string& Row::text(std::string_view column) const {
  const auto found = columns.find(column);
  INGOT_CHECK(found != columns.end());
  return found->second;
}

int64_t Row::number(std::string_view column) const { return std::stoll(text(column)); }

Rows Connection::query(std::string sql, const Parameters& parameters) {
  for (const auto& [word, meaning] : dialect()) {
    for (size_t at = sql.find(word); at != std::string::npos; at = sql.find(word, at + meaning.size())) {
      sql.replace(at, word.size(), meaning);
    }
  }
  return execute(sql, parameters);
}

Database::Database(const std::string& url) {
  if (url.starts_with("postgres://") || url.starts_with("postgresql://")) {
    open_ = [url] { return open_postgres(url); };
    free_ = kPostgresConnections;
  } else if (constexpr std::string_view kScheme = "sqlite:"; url.starts_with(kScheme) && url != kScheme) {
    // SQLite allows one writer at a time, so the pool has one connection. Threads take turns faster at our mutex than
    // at SQLite's own lock.
    sqlite_file_ = url.substr(kScheme.size());
    open_ = [this] { return open_sqlite(sqlite_file_); };
  } else {
    fail("the database must be sqlite:PATH or postgresql://USER@HOST/NAME");
  }
}

Rows Database::query(const std::string& sql, const Parameters& parameters) {
  Rows rows;
  borrow([&](Connection& connection) { rows = connection.query(sql, parameters); });
  return rows;
}

void Database::transaction(const std::function<void(Connection&)>& work) {
  borrow([&](Connection& connection) {
    connection.query("{begin}");
    work(connection);
    connection.query("COMMIT");
  });
}

void Database::settle() {
  // Linux reports a failed write to only one fsync, so the failure must be remembered.
  if (lost_writes_)
    refuse(Status::internal, "the disk of the router's database has failed a write; restart the router");
  try {
    if (!sqlite_file_.empty()) sync_sqlite(sqlite_file_);
  } catch (const Refusal& refusal) {
    if (refusal.status() != Status::unavailable) lost_writes_ = true;
    throw;
  }
}

void Database::borrow(const std::function<void(Connection&)>& work) {
  std::unique_ptr<Connection> connection;
  std::unique_lock lock(mutex_);
  if (!returned_.wait_for(lock, kLongestWait, [&] { return free_ > 0; })) {
    refuse(Status::unavailable, "the router's database is too busy");
  }
  --free_;
  if (!idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  lock.unlock();

  std::exception_ptr failure;
  try {
    if (!connection) connection = open_();
    work(*connection);
  } catch (...) {
    failure = std::current_exception();
    connection.reset();  // Closing the connection rolls its transaction back.
  }

  lock.lock();
  ++free_;
  returned_.notify_one();
  if (!failure) return idle_.push_back(std::move(connection));
  idle_.clear();  // If the database server has restarted, all the idle connections are broken too.
  std::rethrow_exception(failure);
}

}  // namespace ingot::farm
