// One HTTP request at a time, through libcurl. Each thread keeps its own connections open.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "farm/file_reader.h"

namespace ingot::farm::http {

struct AwsSignature {
  std::string region;
  std::string access_key;
  std::string secret_key;
};

struct Call {
  std::string method = "GET";
  std::string url;
  std::vector<std::string> headers;  // "Name: value"
  std::variant<std::string, FileRange> body;
  Sink sink;  // If set, takes the body of a 2xx reply. What it throws passes through.
  std::function<void(int64_t sent)> on_sent;
  std::string certificates;  // A file of authorities to trust instead of the system's.
  std::optional<AwsSignature> signature;
  std::chrono::milliseconds time_limit{0};  // For the whole call. With 0, only a long silence ends it.
};

struct Reply {
  int status = 0;
  std::string body;
  std::string etag;

  bool succeeded() const { return status / 100 == 2; }
};

// No complete reply came, though a retry may get one.
struct Unreachable : Error {
  using Error::Error;
};

// Follows no redirect.
Reply send(const Call& call);

std::string escape(std::string_view text);

}  // namespace ingot::farm::http
