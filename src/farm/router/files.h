// Files by their hash. Each lies in a space, which is a user's or an attempt's, and nothing shows across spaces.
#pragma once

#include "farm/http/server.h"
#include "farm/protocol.h"
#include "farm/router/database.h"
#include "farm/router/storage.h"

namespace ingot::farm {

inline std::string space_of_user(const std::string& user) { return "user " + user; }
// SQL, over a row of `tasks`. Unlike its random id, its number keeps new files together in their index.
constexpr std::string_view kSpaceOfAttempt = "('task ' || tasks.number || ' ' || tasks.attempt)";

// SQL that says whether a file is whole and checked, from SQL for what names it.
std::string is_whole(std::string_view space, std::string_view hash, std::string_view size);

class Files {
 public:
  // A part waits in `spool` until all of it has come.
  Files(Database& database, Storage& storage, std::filesystem::path spool, int64_t most_bytes);

  void check_size(const FileId& file) const;
  bool has(const std::string& space, const FileId& file);
  // {"missing": [part, ...]}. None is missing only if the file is whole and has the right hash.
  Json status(const std::string& space, const FileId& file);
  // Answers as `status` does.
  http::Exchange receive(const std::string& space, const FileId& file, int64_t part, int64_t body_bytes);
  // `range` is the request's header, or empty.
  http::Response send(const std::string& space, const std::string& hash, const std::string& range);

  // Removes some of the files that no open task needs and that haven't been used for so long. Says if there are more.
  bool sweep(int64_t keep_milliseconds);

 private:
  // Says whether the file is whole now.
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
