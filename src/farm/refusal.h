#pragma once

#include <string>

#include "base/error.h"

namespace ingot::farm {

enum class Status : int {
  bad_request = 400,
  unauthorized = 401,
  forbidden = 403,
  not_found = 404,
  method_not_allowed = 405,
  conflict = 409,
  gone = 410,
  length_required = 411,
  too_large = 413,
  bad_range = 416,
  wrong_content = 422,
  too_many_requests = 429,
  internal = 500,
  unavailable = 503,
  disk_full = 507,
};

// An error, with the HTTP status that the router answers it with. The client throws the same error again on its side.
class Refusal : public Error {
 public:
  Refusal(Status status, const std::string& message) : Error(message), status_(status) {}
  Status status() const { return status_; }

 private:
  Status status_;
};

template <class... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<Args...> pattern, Args&&... arguments) {
  throw Refusal(status, strformat(pattern, std::forward<Args>(arguments)...));
}

// Refuses a request because a system call has just failed. The status is `disk_full` if errno says so, and otherwise
// `internal`.
[[noreturn]] void refuse_for_errno(std::string_view what);

}  // namespace ingot::farm
