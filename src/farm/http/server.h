// An HTTP server over libmicrohttpd, with a thread for each connection. Bodies stream both ways.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "farm/file_reader.h"
#include "farm/refusal.h"

namespace ingot::farm::http {

struct Request {
  std::string method;
  std::string path;
  std::map<std::string, std::string> query;
  std::map<std::string, std::string> headers;  // By their names in lower case.
  int64_t size = 0;                            // Of the body.
};

constexpr int64_t kUnknownSize = -1;

struct Response {
  int status = 200;
  std::string body;
  std::map<std::string, std::string> headers{{"Content-Type", "application/json"}};
  // If this is set, `body` is only the first piece, and this returns one or more bytes from the given offset.
  std::function<std::string(int64_t offset)> stream;
  int64_t stream_size = 0;  // If it is kUnknownSize, an empty piece ends the body.
};

// How a request that was admitted is handled: `take` receives its body, and `finish` answers it.
struct Exchange {
  Sink take;  // May be empty if there is no body.
  std::function<Response()> finish;
  // If this is set and `finish` is slow, the answer is 202 and a trickle of blanks until the real body follows. That
  // keeps clients and proxies from timing out.
  bool may_take_long = false;
};

class Handler {
 public:
  virtual ~Handler() = default;
  // Sees the request before its body, so that a refusal costs no upload.
  virtual Exchange admit(const Request& request) = 0;
  // Turns an exception from `admit` or its exchange into a response.
  virtual Response explain(const Request& request, const std::exception& error) = 0;
  virtual void answered(int status) = 0;
};

// Both are PEM text, or both are empty.
struct Tls {
  std::string certificate;
  std::string key;
};

class Server {
 public:
  // `address` is HOST:PORT. Port 0 takes any that is free.
  Server(const std::string& address, Tls tls, Handler& handler);

  const std::string& url() const { return url_; }
  bool is_on_loopback() const { return on_loopback_; }

 private:
  Tls tls_;
  std::string url_;
  bool on_loopback_ = false;
  std::shared_ptr<void> daemon_;
};

}  // namespace ingot::farm::http
