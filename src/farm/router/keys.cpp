#include "farm/router/keys.h"

#include <jwt.h>

#include <array>
#include <set>

#include "farm/digest.h"
#include "farm/refusal.h"
#include "farm/router/words.h"

namespace ingot::farm {
namespace {

constexpr std::array kScopes{scope::kWorker, scope::kTasks,   scope::kPlugins,
                             scope::kKeys,   scope::kMetrics, scope::kAdmin};
constexpr size_t kMostTokenBytes = 2048;
constexpr size_t kMostNameBytes = 128;
constexpr int64_t kMostSeconds = int64_t{100} * 366 * 24 * 3600;
constexpr const char* kIsValid = "revoked = 0 AND (expires = 0 OR expires > {now})";

using Jwt = std::unique_ptr<jwt_t, void (*)(jwt_t*)>;

const unsigned char* bytes_of(const std::string& secret) {
  return reinterpret_cast<const unsigned char*>(secret.data());
}

Json describe(const Row& key) {
  return {{"id", key.text("id")},
          {"user", key.text("owner")},
          {"scopes", words_of(key.text("scopes"))},
          {"shared", key.number("shared") != 0},
          {"created", key.number("created")},
          {"expires", key.number("expires") == 0 ? Json() : Json(key.number("expires"))}};
}

std::vector<std::string> grant_scopes(const Caller& caller, std::vector<std::string> scopes) {
  if (scopes.empty()) scopes.emplace_back(scope::kWorker);
  std::ranges::sort(scopes);
  scopes.erase(std::unique(scopes.begin(), scopes.end()), scopes.end());
  for (const std::string& scope : scopes) {
    if (std::ranges::find(kScopes, scope) == kScopes.end()) {
      refuse(Status::bad_request, "there is no scope '{}'; use {}", scope, join(kScopes, ", "));
    }
    if (!caller.has(scope)) refuse(Status::forbidden, "this key can't grant the scope '{}', which it lacks", scope);
  }
  return scopes;
}

// A shared worker sees every user's models and sends them native code, so only an admin can make its key. A key that
// also sends tasks or makes keys is for a person, who must not gain that power along with those scopes.
bool makes_shared_key(const Caller& maker, const std::vector<std::string>& scopes) {
  const Caller made{.scopes = scopes};
  if (!maker.has(scope::kAdmin)) return false;
  return made.has(scope::kAdmin) || (made.has(scope::kWorker) && !made.has(scope::kTasks) && !made.has(scope::kKeys));
}

// A task that has started may finish. It is marked, so that it is cancelled if it loses its worker.
void cancel_revoked_tasks(Connection& sql, const std::string& user) {
  const char* can_send = "(scopes LIKE '% tasks %' OR scopes LIKE '% admin %')";
  const bool has_key =
      !sql.query(strformat("SELECT 1 FROM keys WHERE owner = $1 AND {} AND {} LIMIT 1", kIsValid, can_send), {user})
           .empty();
  sql.query(
      "UPDATE tasks SET revoked = 1,"
      "  state = CASE WHEN state = 'started' THEN state ELSE 'cancelled' END,"
      "  ended = CASE WHEN state = 'started' THEN 0 ELSE {now} END "
      "WHERE owner = $1 AND ended = 0 AND ($2 = 0 OR (SELECT revoked FROM keys WHERE keys.id = tasks.key_id) <> 0)",
      {user, int64_t{has_key}});
}

}  // namespace

bool Caller::has(std::string_view scope) const {
  return std::ranges::any_of(scopes, [&](const std::string& own) { return own == scope || own == scope::kAdmin; });
}

Keys::Keys(Database& database) : database_(database) {
  database_.query("INSERT INTO settings VALUES ('secret', $1) ON CONFLICT DO NOTHING", {random_hex(64)});
  secret_ = database_.query("SELECT value FROM settings WHERE name = 'secret'").at(0).text("value");
}

std::string Keys::admin_key() { return root_key("admin", scope::kAdmin); }

std::string Keys::own_worker_key() { return root_key("router", scope::kWorker); }

std::string Keys::root_key(const std::string& user, std::string_view scope) {
  Rows found;
  database_.transaction([&](Connection& sql) {
    sql.query("{exclusive}");
    found = sql.query("SELECT * FROM keys WHERE parent = '' AND owner = $1 AND revoked = 0", {user});
    if (!found.empty()) return;
    found = sql.query("INSERT INTO keys VALUES ($1, '', $2, $3, {now}, 0, 0, 1) RETURNING *",
                      {random_hex(kIdDigits), user, to_column({std::string(scope)})});
  });
  return sign(found.at(0));
}

std::string Keys::sign(const Row& key) const {
  Json claims{{"jti", key.text("id")},
              {"sub", key.text("owner")},
              {"aud", kAudience},
              {"scope", join(words_of(key.text("scopes")), " ")},
              {"iat", key.number("created") / 1000}};
  if (key.number("expires") != 0) claims["exp"] = key.number("expires") / 1000;
  jwt_t* made = nullptr;
  INGOT_CHECK(jwt_new(&made) == 0);
  const Jwt jwt(made, jwt_free);
  INGOT_CHECK(jwt_add_grants_json(made, to_text(claims).c_str()) == 0);
  INGOT_CHECK(jwt_set_alg(made, JWT_ALG_HS256, bytes_of(secret_), static_cast<int>(secret_.size())) == 0);
  const std::unique_ptr<char, void (*)(void*)> token(jwt_encode_str(made), std::free);
  INGOT_CHECK(token != nullptr);
  return token.get();
}

Caller Keys::identify(const std::string& token) const {
  jwt_t* read = nullptr;
  const bool decoded = token.size() <= kMostTokenBytes &&
                       jwt_decode(&read, token.c_str(), bytes_of(secret_), static_cast<int>(secret_.size())) == 0;
  const Jwt jwt(decoded ? read : nullptr, jwt_free);
  const auto claim = [&](const char* name) {
    const char* value = jwt_get_grant(read, name);
    return std::string(value != nullptr ? value : "");
  };
  if (!decoded || jwt_get_alg(read) != JWT_ALG_HS256 || claim("aud") != kAudience) {
    refuse(Status::unauthorized, "the key is damaged, or is not one of this router's");
  }
  return {.key = claim("jti"), .user = claim("sub")};
}

void Keys::authorize(Caller& caller) {
  const Rows found =
      database_.query("SELECT scopes, expires, revoked, shared, {now} AS now FROM keys WHERE id = $1", {caller.key});
  if (found.empty() || found[0].number("revoked") != 0) refuse(Status::unauthorized, "the key has been revoked");
  caller.scopes = words_of(found[0].text("scopes"));
  caller.expires = found[0].number("expires");
  caller.shared = found[0].number("shared") != 0;
  if (caller.expires != 0 && caller.expires <= found[0].number("now")) {
    refuse(Status::unauthorized, "the key has expired");
  }
}

Json Keys::create(const Caller& caller, const Json& wanted) {
  if (const std::string audience = text_field(wanted, "audience"); !audience.empty() && audience != kAudience) {
    refuse(Status::bad_request, "the only audience is '{}', not '{}'", kAudience, audience);
  }
  const std::vector<std::string> scopes = grant_scopes(caller, texts_field(wanted, "scopes"));
  std::string user = text_field(wanted, "user", kMostNameBytes);
  if (user.empty()) user = caller.user;
  if (user != caller.user && !caller.has(scope::kAdmin)) {
    refuse(Status::forbidden, "a key for another user takes the scope '{}'", scope::kAdmin);
  }
  const int64_t seconds = count_field(wanted, "expires_in");
  if (seconds > kMostSeconds) refuse(Status::bad_request, "a key expires within 100 years, or never");

  Rows made;
  database_.transaction([&](Connection& sql) {
    // Without this lock, a concurrent revocation of the parent key could miss the new child.
    sql.query("{exclusive}");
    const Rows parent =
        sql.query(strformat("SELECT {{now}} AS now FROM keys WHERE id = $1 AND {}", kIsValid), {caller.key});
    if (parent.empty()) return;
    const int64_t expires = seconds == 0 ? caller.expires : parent[0].number("now") + 1000 * seconds;
    if (caller.expires != 0 && expires > caller.expires) {
      refuse(Status::forbidden, "this key can't make one that outlasts it");
    }
    made = sql.query("INSERT INTO keys VALUES ($1, $2, $3, $4, {now}, $5, 0, $6) RETURNING *",
                     {random_hex(kIdDigits), caller.key, user, to_column(scopes), expires,
                      int64_t{makes_shared_key(caller, scopes)}});
  });
  if (made.empty()) refuse(Status::unauthorized, "the key has expired or been revoked");
  Json json = describe(made[0]);
  json["key"] = sign(made[0]);
  return json;
}

Json Keys::list(const Caller& caller) {
  Json keys = Json::array();
  const std::string sql =
      strformat("SELECT * FROM keys WHERE (owner = $1 OR $2 = 1) AND {} ORDER BY created", kIsValid);
  for (const Row& key : database_.query(sql, {caller.user, int64_t{caller.has(scope::kAdmin)}})) {
    keys.push_back(describe(key));
  }
  return {{"keys", keys}};
}

Json Keys::revoke(const Caller& caller, const std::string& id) {
  const Rows found = database_.query("SELECT owner, scopes FROM keys WHERE id = $1", {id});
  if (found.empty() || (found[0].text("owner") != caller.user && !caller.has(scope::kAdmin))) {
    refuse(Status::not_found, "there is no key {} of yours", id);
  }
  for (const std::string& scope : words_of(found[0].text("scopes"))) {
    if (!caller.has(scope))
      refuse(Status::forbidden, "this key can't revoke one with the scope '{}', which it lacks", scope);
  }
  Json revoked = Json::array();
  database_.transaction([&](Connection& sql) {
    sql.query("{exclusive}");
    const Rows rows = sql.query(
        "WITH RECURSIVE family (id) AS (SELECT CAST($1 AS TEXT) UNION SELECT keys.id FROM keys, family WHERE "
        "keys.parent = family.id) "
        "UPDATE keys SET revoked = {now} WHERE revoked = 0 AND id IN (SELECT id FROM family) RETURNING id, owner",
        {id});
    std::set<std::string> users;
    for (const Row& row : rows) {
      revoked.push_back(row.text("id"));
      users.insert(row.text("owner"));
    }
    for (const std::string& user : users) cancel_revoked_tasks(sql, user);
  });
  return {{"revoked", revoked}};
}

}  // namespace ingot::farm
