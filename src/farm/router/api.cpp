#include "farm/router/api.h"

#include <strings.h>

#include "farm/digest.h"

namespace ingot::farm {
namespace {

std::string_view take_segment(std::string_view& path) {
  const std::string_view segment = path.substr(0, path.find('/', 1));
  path.remove_prefix(segment.size());
  return segment;
}

bool fits(std::string_view placeholder, std::string_view text) {
  if (placeholder == "/{id}") return is_hex(text, kIdDigits);
  if (placeholder == "/{sha256}") return is_hex(text, kHashDigits);
  return !text.empty() && text.size() < 10 && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::optional<std::vector<std::string>> match(std::string_view pattern, std::string_view path) {
  std::vector<std::string> captures;
  while (!pattern.empty() && !path.empty()) {
    const std::string_view wanted = take_segment(pattern);
    const std::string_view found = take_segment(path);
    if (wanted.ends_with('}') ? !fits(wanted, captures.emplace_back(found.substr(1))) : wanted != found) return {};
  }
  return pattern.empty() && path.empty() ? std::optional(captures) : std::nullopt;
}

}  // namespace

Caller Api::check_key(const Visit& visit, const Route& route) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string header = visit.header("Authorization");
  if (strncasecmp(header.c_str(), kScheme.data(), kScheme.size()) != 0) {
    refuse(Status::unauthorized, "this route takes a key, in the header 'Authorization: Bearer KEY'");
  }
  Caller caller = services_.keys.identify(header.substr(kScheme.size()));
  // The rate is limited for each key and not for each user, or a revoked key could use up its user's share.
  if (!rate_.allows(caller.key)) {
    refuse(Status::too_many_requests, "this router takes {} requests a second from a key", rate_.per_second());
  }
  services_.keys.authorize(caller);
  if (std::ranges::none_of(route.scopes, [&](std::string_view scope) { return caller.has(scope); })) {
    refuse(Status::forbidden, "this takes a key with the scope '{}', but the key has only {}", route.scopes.front(),
           join(caller.scopes, ", "));
  }
  return caller;
}

http::Exchange Api::admit(const http::Request& request) {
  bool known = false;
  for (const Route& route : routes_) {
    std::optional<std::vector<std::string>> captures = match(route.path, request.path);
    known |= captures.has_value();
    if (!captures || route.method != request.method) continue;
    Visit visit{.request = request, .captures = std::move(*captures)};
    if (!route.scopes.empty()) visit.caller = check_key(visit, route);
    http::Exchange exchange = route.admit(visit);
    // Even a request that only reads may reveal another request's commit, so every answer waits until commits are
    // durable.
    exchange.finish = [this, finish = std::move(exchange.finish)] {
      http::Response response = finish();
      services_.database.settle();
      return response;
    };
    return exchange;
  }
  refuse(known ? Status::method_not_allowed : Status::not_found, "there is no route {} {}", request.method,
         request.path.substr(0, 200));
}

http::Response Api::explain(const http::Request& request, const std::exception& error) {
  const auto* refusal = dynamic_cast<const Refusal*>(&error);
  const Status status = refusal != nullptr ? refusal->status() : Status::internal;
  if (status == Status::internal || status == Status::disk_full) {
    log_.note(strformat("{} {}: {}", request.method, request.path, error.what()));
  }
  const int code = static_cast<int>(status);
  http::Response response{.status = code, .body = to_text({{"error", error.what()}, {"status", code}})};
  if (status == Status::unauthorized) response.headers["WWW-Authenticate"] = "Bearer";
  if (status == Status::too_many_requests || status == Status::unavailable) response.headers["Retry-After"] = "1";
  if (status == Status::method_not_allowed) {
    std::vector<std::string_view> methods;
    for (const Route& route : routes_) {
      if (match(route.path, request.path)) methods.push_back(route.method);
    }
    response.headers["Allow"] = join(methods, ", ");
  }
  return response;
}

}  // namespace ingot::farm
