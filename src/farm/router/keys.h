// A key is a JWT that names a row of the database. The row says what it may do, and whether it still may.
#pragma once

#include "farm/protocol.h"
#include "farm/router/database.h"

namespace ingot::farm {

struct Caller {
  std::string key;  // Its id.
  std::string user;
  std::vector<std::string> scopes;
  int64_t expires = 0;
  bool shared = false;  // Whether a worker with this key serves every user, and not only the key's own.

  // The scope `admin` includes all the others.
  bool has(std::string_view scope) const;
};

class Keys {
 public:
  explicit Keys(Database& database);

  // Returns the admin's key, which is the same on every router until it is revoked.
  std::string admin_key();
  // Returns the key for the worker that a router starts itself. It is the same on every router too.
  std::string own_worker_key();

  // Checks the signature, which needs no database. Returns the key's id and user.
  Caller identify(const std::string& token) const;
  // Fills in the rest, or refuses a key that has expired or been revoked.
  void authorize(Caller& caller);

  Json create(const Caller& caller, const Json& wanted);
  Json list(const Caller& caller);
  // Revokes a key and all the keys that descend from it. It cancels the waiting tasks that they sent, and all the
  // waiting tasks of a user who is left with no key for tasks.
  Json revoke(const Caller& caller, const std::string& id);

 private:
  std::string root_key(const std::string& user, std::string_view scope);
  std::string sign(const Row& key) const;

  Database& database_;
  std::string secret_;
};

}  // namespace ingot::farm
