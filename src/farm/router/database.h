// One SQL for SQLite and PostgreSQL. Parameters are $1, $2 and so on, and no column is ever null.
//
//   {now}          the database's clock, in milliseconds since 1970, so that routers needn't agree on the time
//   {serial}       the type of a primary key that counts up
//   {skip_locked}  ends a SELECT whose rows are about to be changed, and passes over those that another has taken
//   {exclusive}    a statement that waits until no other transaction that has run it is open
//
// Plans are kept while tables grow, so a statement must leave no bad one to choose. `column || ''` and `column + 0`
// keep an index from being used, and a subquery that gives a value, unlike EXISTS, never becomes a join.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <variant>
#include <vector>

namespace ingot::farm {

struct Row {
  std::map<std::string, std::string, std::less<>> columns;

  const std::string& text(std::string_view column) const;
  int64_t number(std::string_view column) const;
};
using Rows = std::vector<Row>;
using Parameters = std::vector<std::variant<int64_t, std::string>>;

// Failures are Refusals: `unavailable` if trying again may help, `disk_full`, or `internal`.
class Connection {
 public:
  virtual ~Connection() = default;
  Rows query(std::string sql, const Parameters& parameters = {});

 protected:
  using Dialect = std::map<std::string_view, std::string_view>;
  virtual const Dialect& dialect() const = 0;
  virtual Rows execute(const std::string& sql, const Parameters& parameters) = 0;
};

std::unique_ptr<Connection> open_sqlite(const std::string& file);
// Puts all that has been committed to that database on disk.
void sync_sqlite(const std::string& file);
std::unique_ptr<Connection> open_postgres(const std::string& url);

// A pool of connections, for any thread.
class Database {
 public:
  // sqlite:PATH, or a URL of libpq's.
  explicit Database(const std::string& url);

  Rows query(const std::string& sql, const Parameters& parameters = {});
  // Commits unless `work` throws. It must use only the connection that it is given.
  void transaction(const std::function<void(Connection&)>& work);
  // Makes earlier commits durable. A commit survives the death of its process at once, but survives a loss of power
  // only after this call, which must come before anything outside the database relies on it. This is a group commit:
  // SQLite has one writer, so commits share their waits for the disk.
  void settle();

 private:
  void borrow(const std::function<void(Connection&)>& work);

  std::function<std::unique_ptr<Connection>()> open_;
  std::string sqlite_file_;
  std::atomic<bool> lost_writes_ = false;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<std::unique_ptr<Connection>> idle_;
  int free_ = 1;  // How many more connections may be borrowed.
};

// Brings the tables to this release's version. Refuses those of a later one.
void migrate(Database& database);

}  // namespace ingot::farm
