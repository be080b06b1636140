// Makes calls to a router. Every route is idempotent, so a call that fails for a transient reason is retried.
#pragma once

#include <chrono>
#include <filesystem>

#include "base/reporter.h"
#include "farm/http/client.h"
#include "farm/json.h"
#include "farm/refusal.h"

namespace ingot::farm {

// An empty field was not given, and is taken from the environment.
struct RouterAddress {
  std::string host;
  std::filesystem::path key_file;
};

// Whether the failure is transient, so that a retry may succeed.
bool is_transient(Status status);

// A client is for one thread. Copy it for another.
class Client {
 public:
  Client(const RouterAddress& address, Reporter& reporter);

  // Sets how long to keep retrying while the router is unreachable. By default that is a few seconds, until it has
  // answered once.
  void set_patience(std::chrono::milliseconds patience) { patience_ = patience; }
  // Sets the time limit of each try.
  void set_time_limit(std::chrono::milliseconds limit) { time_limit_ = limit; }
  void set_reporter(Reporter& reporter) { reporter_ = &reporter; }
  // Returns a copy that sends one more header.
  Client with(std::string_view name, std::string_view value) const;

  // Throws a Refusal if the call fails. Its status is `unavailable` if the time for retries has run out.
  Json call(const std::string& method, const std::string& path, const Json& body = Json::object());
  // `make` gives the call for each try, with its path in `url`.
  http::Reply send(const std::function<http::Call()>& make);

  const std::string& host() const { return host_; }
  Reporter& reporter() const { return *reporter_; }

 private:
  http::Reply try_once(http::Call call) const;

  std::string host_;
  std::vector<std::string> headers_;
  Reporter* reporter_;
  std::optional<std::chrono::milliseconds> patience_;
  std::chrono::milliseconds time_limit_{0};
  bool has_answered_ = false;
};

}  // namespace ingot::farm
