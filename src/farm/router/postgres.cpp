#include <libpq-fe.h>

#include <array>

#include "farm/refusal.h"
#include "farm/router/database.h"

namespace ingot::farm {
namespace {

constexpr Oid kBigint = 20;
constexpr Oid kText = 25;

// By default PostgreSQL vacuums a table only once a fifth of its rows are dead, and until then each claim must step
// over the dead entries.
constexpr std::string_view kVacuumTasksOften =
    "ALTER TABLE tasks SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000, "
    "vacuum_index_cleanup = on)";

std::string first_line(std::string_view text) { return std::string(text.substr(0, text.find('\n'))); }

// Maps a SQLSTATE to a status by its class. A broken connection has no SQLSTATE.
Status status_of(std::string_view state) {
  if (state == "53100") return Status::disk_full;
  const bool passing = state.empty() || state == "25006" ||  // Read-only, as during a failover.
                       state.starts_with("08") || state.starts_with("40") || state.starts_with("53") ||
                       state.starts_with("57");
  return passing ? Status::unavailable : Status::internal;
}

class Postgres final : public Connection {
 public:
  explicit Postgres(const std::string& url) {
    // The URL is checked first because libpq's own error would quote it, password and all.
    PQconninfoOption* parsed = PQconninfoParse(url.c_str(), nullptr);
    if (parsed == nullptr) fail("the database's URL is malformed; escape the special characters of a password");
    PQconninfoFree(parsed);
    // The URL comes last, so its settings override these defaults.
    const std::array<const char*, 7> names{"connect_timeout",
                                           "tcp_user_timeout",
                                           "keepalives_idle",
                                           "application_name",
                                           "client_encoding",
                                           "dbname",
                                           nullptr};
    const std::array<const char*, 7> values{"5", "15000", "10", "ingot", "UTF8", url.c_str(), nullptr};
    connection_.reset(PQconnectdbParams(names.data(), values.data(), /*expand_dbname=*/1));
    if (PQstatus(connection_.get()) != CONNECTION_OK) {
      refuse(Status::unavailable, "the router can't reach its database: {}",
             first_line(PQerrorMessage(connection_.get())));
    }
    PQsetNoticeProcessor(
        connection_.get(), [](void* /*unused*/, const char* /*notice*/) {}, nullptr);
    // Query plans are cached, and one made while a table was small would go on scanning all of it. Bitmap scans also
    // never clear a queue's dead rows from an index. With both turned off, a query that must scan anyway looks so
    // costly that PostgreSQL would JIT-compile it, so that is off too.
    check(PQexec(connection_.get(), "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off"));
  }

 private:
  using Result = std::unique_ptr<PGresult, void (*)(PGresult*)>;

  const Dialect& dialect() const override {
    static const Dialect words{{"{vacuum_tasks_often}", kVacuumTasksOften},
                               {"{now}", "CAST(date_part('epoch', statement_timestamp()) * 1000 AS BIGINT)"},
                               {"{serial}", "BIGSERIAL PRIMARY KEY"},
                               {"{skip_locked}", "FOR UPDATE SKIP LOCKED"},
                               {"{begin}", "BEGIN"},
                               {"{exclusive}", "SELECT pg_advisory_xact_lock(452857261940)"}};  // "ingot" in ASCII.
    return words;
  }

  Result check(PGresult* given) const {
    Result result(given, PQclear);
    if (PQresultStatus(given) == PGRES_TUPLES_OK || PQresultStatus(given) == PGRES_COMMAND_OK) return result;
    const char* state = PQresultErrorField(given, PG_DIAG_SQLSTATE);
    refuse(status_of(state != nullptr ? state : ""), "the router's database: {}",
           first_line(PQerrorMessage(connection_.get())));
  }

  // Prepares a statement once, and returns its name. There are few statements, since no value is ever part of their
  // text.
  const std::string& prepared(const std::string& sql, const Parameters& parameters) {
    if (const auto found = names_.find(sql); found != names_.end()) return found->second;
    std::vector<Oid> types;
    for (const auto& one : parameters) types.push_back(std::holds_alternative<int64_t>(one) ? kBigint : kText);
    const std::string name = strformat("s{}", names_.size());
    check(PQprepare(connection_.get(), name.c_str(), sql.c_str(), static_cast<int>(types.size()), types.data()));
    return names_.emplace(sql, name).first->second;
  }

  Rows execute(const std::string& sql, const Parameters& parameters) override {
    std::vector<std::string> texts;
    for (const auto& parameter : parameters) {
      texts.push_back(std::visit([](const auto& value) { return strformat("{}", value); }, parameter));
    }
    std::vector<const char*> values;
    values.reserve(texts.size());
    for (const std::string& text : texts) values.push_back(text.c_str());
    const Result result = check(PQexecPrepared(connection_.get(), prepared(sql, parameters).c_str(),
                                               static_cast<int>(values.size()), values.data(), nullptr, nullptr, 0));
    Rows rows(PQntuples(result.get()));
    for (int row = 0; row < std::ssize(rows); ++row) {
      for (int column = 0; column < PQnfields(result.get()); ++column) {
        rows[row].columns.emplace(PQfname(result.get(), column), PQgetvalue(result.get(), row, column));
      }
    }
    return rows;
  }

  std::unique_ptr<PGconn, void (*)(PGconn*)> connection_{nullptr, PQfinish};
  std::map<std::string, std::string> names_;
};

}  // namespace

std::unique_ptr<Connection> open_postgres(const std::string& url) { return std::make_unique<Postgres>(url); }

}  // namespace ingot::farm
