// The router's routes, as deploy/openapi.yaml describes them.
#pragma once

#include <atomic>

#include "farm/router/tasks.h"
#include "farm/router/workers.h"

namespace ingot::farm {

// They count from when this router started.
struct Counters {
  std::array<std::atomic<int64_t>, 600> responses{};  // By status.
  std::atomic<int64_t> expired_leases = 0;
};

struct Services {
  Database& database;
  Keys& keys;
  Files& files;
  Tasks& tasks;
  Workers& workers;
  Counters& counters;
};

// A request whose key and scope have been checked.
struct Visit {
  const http::Request& request;
  Caller caller;
  std::vector<std::string> captures;  // The parts of the path that stand in braces in the route.

  // Empty if it is absent.
  std::string header(std::string_view name) const;
};

struct Route {
  std::string_view method;
  std::string_view path;                 // With {id}, {sha256} and {number}.
  std::vector<std::string_view> scopes;  // A key needs any one of these. If there are none, the route takes no key.
  std::function<http::Exchange(const Visit&)> admit;
};

std::vector<Route> make_routes(Services services);

}  // namespace ingot::farm
