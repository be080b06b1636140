// The checks that every request goes through: its route, its key, the rate limit and the key's scope.
#pragma once

#include "base/reporter.h"
#include "farm/router/rate_limit.h"
#include "farm/router/routes.h"

namespace ingot::farm {

class Api final : public http::Handler {
 public:
  // `log` must be safe to call from several threads at once.
  Api(Services services, int requests_per_second, Reporter& log)
      : services_(services), routes_(make_routes(services)), rate_(requests_per_second), log_(log) {}

  http::Exchange admit(const http::Request& request) override;
  http::Response explain(const http::Request& request, const std::exception& error) override;
  void answered(int status) override { ++services_.counters.responses.at(status); }

 private:
  Caller check_key(const Visit& visit, const Route& route);

  Services services_;
  std::vector<Route> routes_;
  RateLimit rate_;
  Reporter& log_;
};

}  // namespace ingot::farm
