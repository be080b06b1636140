// Files, addressed by their hash. Each lies in a space that belongs to a user or to an attempt, and no space reveals
// what another holds.
#pragma once

#include "farm/http/server.h"
#include "farm/protocol.h"
#include "farm/router/database.h"
#include "farm/router/storage.h"

namespace ingot::farm {

inline std::string space_of_user(const std::string& user) { return "user " + user; }
// An SQL expression over a row of `tasks`. It uses the task's number and not its random id, which keeps new files
// together in their index.
constexpr std::string_view kSpaceOfAttempt = "('task ' || tasks.number || ' ' || tasks.attempt)";

// Returns an SQL condition that holds if a file is complete and checked. The arguments are SQL expressions too.
std::string is_whole(std::string_view space, std::string_view hash, std::string_view size);

class Files {
 public:
  // A part is kept in `spool` until all of it has arrived.
  Files(Database& database, Storage& storage, std::filesystem::path spool, int64_t most_bytes);

  void check_size(const FileId& file) const;
  bool has(const std::string& space, const FileId& file);
  // Returns {"missing": [part, ...]}. The list is empty only if the file is complete and has the right hash.
  Json status(const std::string& space, const FileId& file);
  // Answers as `status` does.
  http::Exchange receive(const std::string& space, const FileId& file, int64_t part, int64_t body_bytes);
  // `range` is the request's header, or empty.
  http::Response send(const std::string& space, const std::string& hash, const std::string& range);

  // Removes some of the files that no open task needs and that haven't been used for this long. Returns whether more
  // are left.
  bool sweep(int64_t keep_milliseconds);

 private:
  // Returns whether the file is now complete.
  bool store_whole(const std::string& space, const FileId& file, FileRange content);
  void store_part(const std::string& space, const FileId& file, int64_t part, FileRange content);
  Rows find_upload(const std::string& space, const FileId& file);
  Rows parts_of(const Row& upload);
  void join_and_check(const Row& upload, const Rows& parts);
  bool mark_whole(const std::string& object);
  void remove(const Row& file);

  Database& database_;
  Storage& storage_;
  std::filesystem::path spool_;
  int64_t most_bytes_;
};

}  // namespace ingot::farm
