// `ingot router`
#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "base/reporter.h"

namespace ingot::farm {

struct RouterOptions {
  std::string listen = "127.0.0.1:8470";
  std::filesystem::path data;  // Empty for router/ in the user's data folder.
  std::string database;        // Empty for SQLite in `data`.
  std::string storage;         // A folder or an s3:// URL. Empty for a folder in `data`.
  std::filesystem::path certificate;
  std::filesystem::path certificate_key;
  bool with_worker = false;

  std::chrono::milliseconds lease = std::chrono::seconds(30);
  std::chrono::milliseconds keep = std::chrono::days(7);
  int attempts = 3;
  int64_t most_file_bytes = int64_t{32} << 30;
  int requests_per_second = 500;
};

// Serves until the process is killed, which is safe at any moment. `log` is called from several threads at once.
[[noreturn]] void run_router(RouterOptions options, Reporter& log);

}  // namespace ingot::farm
