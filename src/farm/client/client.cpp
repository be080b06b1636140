#include "farm/client/client.h"

#include <fstream>
#include <thread>

#include "base/process.h"
#include "base/text.h"

namespace ingot::farm {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kFirstPatience = 3s;
constexpr std::chrono::milliseconds kLaterPatience = 2min;

std::string find_host(const RouterAddress& address) {
  std::string host = address.host.empty() ? environment_variable("INGOT_ROUTER_HOST").value_or("") : address.host;
  if (host.empty()) fail("there is no router; give --router-host URL, or set INGOT_ROUTER_HOST");
  if (!host.starts_with("http://") && !host.starts_with("https://")) {
    fail("the router must be a URL that starts with http:// or https://, not '{}'", host);
  }
  return host.substr(0, host.find_last_not_of('/') + 1);
}

std::string find_key(const RouterAddress& address) {
  std::string key(4096, '\0');
  const std::string source = address.key_file.empty() ? "INGOT_API_KEY" : address.key_file.string();
  if (!address.key_file.empty()) {
    std::ifstream file(address.key_file);
    if (!file) fail("can't read the key in {}: {}", source, system_reason());
    key.resize(file.read(key.data(), std::ssize(key)).gcount());
  } else if (const auto given = environment_variable("INGOT_API_KEY")) {
    key = *given;
  } else {
    fail("the router takes a key; set INGOT_API_KEY, or give --router-key-file");
  }
  constexpr std::string_view kBlank = " \t\r\n\xef\xbb\xbf";  // The last three bytes are a byte order mark.
  key = std::string(trimmed(key, kBlank));
  const auto is_plain = [](uint8_t c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  if (std::ranges::count(key, '.') != 2 || !std::ranges::all_of(key, is_plain)) {
    fail("{} doesn't hold a key, which is the one line that `ingot key` prints", source);
  }
  return key;
}

// JSON can hold only UTF-8. Other bytes are refused and not replaced, since replacing them could make two names equal.
void check_utf8(const Json& json) {
  if (json.is_string()) {
    const std::string text = json;
    if (as_text(text) != text) fail("'{}' is not UTF-8, which a router needs", as_text(text));
  }
  if (!json.is_structured()) return;
  for (const auto& item : json.items()) {
    check_utf8(item.key());
    check_utf8(item.value());
  }
}

}  // namespace

// A proxy answers 502 or 504 while the router behind it is down.
bool is_transient(Status status) {
  const int code = static_cast<int>(status);
  return status == Status::too_many_requests || (code >= 502 && code <= 504);
}

Client::Client(const RouterAddress& address, Reporter& reporter)
    : host_(find_host(address)), headers_{"Authorization: Bearer " + find_key(address)}, reporter_(&reporter) {}

Client Client::with(std::string_view name, std::string_view value) const {
  Client copy = *this;
  copy.headers_.push_back(strformat("{}: {}", name, value));
  return copy;
}

Json Client::call(const std::string& method, const std::string& path, const Json& body) {
  check_utf8(body);
  const http::Call call{
      .method = method, .url = path, .headers = {"Content-Type: application/json"}, .body = to_text(body)};
  Json json = Json::parse(send([&] { return call; }).body, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) fail("{} doesn't answer as an Ingot router does", host_);
  return json;
}

http::Reply Client::try_once(http::Call call) const {
  call.url = host_ + call.url;
  call.headers.insert(call.headers.end(), headers_.begin(), headers_.end());
  call.certificates = environment_variable("INGOT_ROUTER_CA").value_or("");
  call.time_limit = time_limit_;
  http::Reply reply;
  try {
    reply = http::send(call);
  } catch (const http::Unreachable& error) {
    refuse(Status::unavailable, "can't reach the router at {}: {}", host_, error.what());
  }
  if (reply.succeeded() && reply.status != 202) return reply;
  const Json json = Json::parse(reply.body, nullptr, /*allow_exceptions=*/false);
  if (reply.status == 202) {  // The router sends 202 before it knows the outcome, which is then in the body.
    if (!json.contains("status")) return reply;
    reply.status = static_cast<int>(count_field(json, "status"));
  }
  const auto reason = json.find("error");
  const bool explained = reason != json.end() && reason->is_string();
  refuse(static_cast<Status>(reply.status), "{} (HTTP {} from {})",
         explained ? reason->get<std::string>() : "the answer is not an Ingot router's", reply.status, host_);
}

http::Reply Client::send(const std::function<http::Call()>& make) {
  std::optional<Clock::time_point> failing_since;
  bool noted = false;
  for (std::chrono::milliseconds pause = 50ms;; pause = std::min<std::chrono::milliseconds>(2 * pause, 1s)) {
    try {
      http::Reply reply = try_once(make());
      has_answered_ = true;
      return reply;
    } catch (const Refusal& refusal) {
      if (!failing_since) failing_since = Clock::now();
      const auto waited = Clock::now() - *failing_since;
      if (!is_transient(refusal.status())) throw;
      if (waited >= patience_.value_or(has_answered_ ? kLaterPatience : kFirstPatience)) throw;
      if (waited > kFirstPatience && !std::exchange(noted, true))
        reporter_->note(strformat("{}; trying again", refusal.what()));
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace ingot::farm
