// What routers, workers and clients agree on. deploy/openapi.yaml has the routes.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "farm/json.h"

namespace ingot::farm {

constexpr size_t kIdDigits = 16;
constexpr size_t kHashDigits = 64;

// A file travels in parts, each of which becomes a part of an S3 multipart upload. S3 takes at most 10,000 parts, of at
// least 5 MiB each.
constexpr int64_t kPartBytes = 16 << 20;
constexpr int64_t kMostParts = 10000;
inline int64_t count_parts(int64_t size) { return std::max<int64_t>(1, (size + kPartBytes - 1) / kPartBytes); }
inline int64_t size_of_part(int64_t size, int64_t part) { return std::min(kPartBytes, size - part * kPartBytes); }

constexpr int64_t kMostLogBytes = 1 << 20;  // This limits the log of one attempt.
constexpr size_t kMostErrorBytes = 8192;

// Workers may share a key, so an attempt's routes also take the secret with which it was claimed.
constexpr const char* kClaimHeader = "Ingot-Claim";
constexpr size_t kClaimDigits = 32;

struct FileId {
  std::string hash;
  int64_t size = 0;
};
FileId parse_file_id(const Json& json);
Json to_json(const FileId& file);

namespace scope {
constexpr std::string_view kWorker = "embedded-register";
constexpr std::string_view kTasks = "tasks";
constexpr std::string_view kPlugins = "plugins";
constexpr std::string_view kKeys = "keys";
constexpr std::string_view kMetrics = "metrics";
constexpr std::string_view kAdmin = "admin";
}  // namespace scope

constexpr std::string_view kAudience = "embedded-api";

}  // namespace ingot::farm
