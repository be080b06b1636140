// S3's REST API. libcurl 7.88 signs a URL as it stands, so the parameters of a query are sorted, and each has an "=".
#include <tinyxml2.h>

#include <random>
#include <thread>

#include "base/process.h"
#include "farm/http/client.h"
#include "farm/refusal.h"
#include "farm/router/storage.h"

namespace ingot::farm {
namespace {

using namespace std::chrono_literals;

// S3 expects its clients to retry a request that fails for a transient reason. A longer outage is left to the router's
// own client, which would drop a connection that stayed silent for two minutes.
constexpr int kMostTries = 6;
constexpr std::chrono::milliseconds kFirstBackoff = 100ms;
constexpr std::chrono::seconds kLatestRetry = 30s;

// The text of a child of the document's root, if the root has that name. Else empty.
std::string xml_value(const std::string& xml, const char* root, const char* child) {
  tinyxml2::XMLDocument document;
  document.Parse(xml.data(), xml.size());
  const auto* element = tinyxml2::XMLHandle(document).FirstChildElement(root).FirstChildElement(child).ToElement();
  return element != nullptr && element->GetText() != nullptr ? element->GetText() : "";
}

std::string list_of_parts(const std::vector<std::string>& etags) {
  tinyxml2::XMLPrinter xml(nullptr, /*compact=*/true);
  const auto element = [&](const char* name, const std::string& text) {
    xml.OpenElement(name);
    xml.PushText(text.c_str());
    xml.CloseElement();
  };
  xml.OpenElement("CompleteMultipartUpload");
  for (size_t i = 0; i < etags.size(); ++i) {
    xml.OpenElement("Part");
    element("PartNumber", std::to_string(i + 1));
    element("ETag", etags[i]);
    xml.CloseElement();
  }
  xml.CloseElement();
  return xml.CStr();
}

std::string required_variable(const char* name) {
  const std::optional<std::string> value = environment_variable(name);
  if (!value) fail("storage in S3 needs {} to be set", name);
  return *value;
}

std::string find_region() {
  return environment_variable("AWS_REGION").value_or(environment_variable("AWS_DEFAULT_REGION").value_or("us-east-1"));
}

// S3 may report that joining the parts failed in the body, after it has sent the status 200.
bool has_failed(const http::Reply& reply) {
  return !reply.succeeded() || !xml_value(reply.body, "Error", "Code").empty();
}

Status status_of_failure(const http::Reply& reply) {
  const std::string code = xml_value(reply.body, "Error", "Code");
  if (code == "NoSuchKey" || code == "NoSuchUpload") return Status::gone;
  if (reply.status == 507 || code == "QuotaExceeded") return Status::disk_full;
  const bool is_transient = reply.status >= 500 || reply.status == 429 || reply.succeeded() || code == "RequestTimeout";
  return is_transient ? Status::unavailable : Status::internal;
}

[[noreturn]] void refuse_for(const http::Reply& reply, std::string_view what) {
  refuse(status_of_failure(reply), "the router can't {} in S3: status {} {} {}", what, reply.status,
         xml_value(reply.body, "Error", "Code"), xml_value(reply.body, "Error", "Message"));
}

bool is_worth_repeating(const http::Call& call, const http::Reply& reply) {
  // The body of a GET that succeeded is a user's file, which may read like an error.
  const bool failed = call.method == "GET" ? !reply.succeeded() : has_failed(reply);
  return failed && status_of_failure(reply) == Status::unavailable;
}

// Exponential backoff with jitter, so that routers that failed together don't return together.
void back_off(int tries) {
  thread_local std::minstd_rand random(std::random_device{}());
  std::this_thread::sleep_for(kFirstBackoff * (1 << (tries - 1)) * std::uniform_real_distribution(0.5, 1.0)(random));
}

class S3Storage final : public Storage {
 public:
  explicit S3Storage(const std::string& url)
      : signature_{find_region(), required_variable("AWS_ACCESS_KEY_ID"), required_variable("AWS_SECRET_ACCESS_KEY")},
        session_(environment_variable("AWS_SESSION_TOKEN")),
        certificates_(environment_variable("AWS_CA_BUNDLE").value_or("")) {
    std::string place = url.substr(url.find("//") + 2);
    if (!place.ends_with('/')) place += '/';
    constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./";
    if (place.starts_with('/') || place.find_first_not_of(kPlain) != std::string::npos) {
      fail("the storage must be s3://BUCKET[/PREFIX], in letters, digits and -_./, not '{}'", url);
    }
    std::string endpoint =
        environment_variable("AWS_ENDPOINT_URL").value_or(strformat("https://s3.{}.amazonaws.com", signature_.region));
    if (!endpoint.ends_with('/')) endpoint += '/';
    base_ = endpoint + place;
    const http::Reply reply = send({.method = "HEAD", .url = endpoint + place.substr(0, place.find('/'))});
    if (!reply.succeeded()) {
      refuse(reply.status >= 500 ? Status::unavailable : Status::internal,
             "can't use {}: S3 answers {}; check that the bucket exists, and the region and the credentials", url,
             reply.status);
    }
  }

  void put(const std::string& object, FileRange content) override {
    expect({.method = "PUT", .url = base_ + object, .body = content}, "store a file");
  }

  std::string begin_parts(const std::string& object) override {
    const http::Reply reply = expect({.method = "POST", .url = base_ + object + "?uploads="}, "begin an upload");
    std::string upload = xml_value(reply.body, "InitiateMultipartUploadResult", "UploadId");
    if (upload.empty()) refuse(Status::internal, "S3 began an upload, but gave it no id");
    return upload;
  }

  std::string put_part(const std::string& object, const std::string& upload, int64_t part, FileRange content) override {
    const std::string url = strformat("{}{}?partNumber={}&uploadId={}", base_, object, part + 1, http::escape(upload));
    return expect({.method = "PUT", .url = url, .body = content}, "store a part of a file").etag;
  }

  void join_parts(const std::string& object, const std::string& upload,
                  const std::vector<std::string>& receipts) override {
    if (exists(object)) return;
    const http::Reply reply = send({.method = "POST", .url = url_of(object, upload), .body = list_of_parts(receipts)});
    if (has_failed(reply) && !exists(object)) refuse_for(reply, "join the parts of a file");
  }

  std::string read(const std::string& object, int64_t offset, int64_t size) override {
    if (size == 0) return {};
    http::Reply reply =
        send({.url = base_ + object, .headers = {strformat("Range: bytes={}-{}", offset, offset + size - 1)}});
    if (!reply.succeeded()) refuse_for(reply, "read a file");
    if (std::ssize(reply.body) != size) refuse(Status::internal, "S3 sent {} bytes for {}", reply.body.size(), size);
    return std::move(reply.body);
  }

  void remove(const std::string& object, const std::string& upload) override {
    const auto remove_url = [&](const std::string& url) {
      const http::Reply reply = send({.method = "DELETE", .url = url});
      if (!reply.succeeded() && reply.status != 404) refuse_for(reply, "remove a file");
    };
    if (!upload.empty()) remove_url(url_of(object, upload));
    remove_url(base_ + object);
  }

 private:
  std::string url_of(const std::string& object, const std::string& upload) const {
    return strformat("{}{}?uploadId={}", base_, object, http::escape(upload));
  }

  // An outage must not be mistaken for a missing object, which would drop an upload whose parts have been joined.
  bool exists(const std::string& object) const {
    const http::Call call{.method = "HEAD", .url = base_ + object};
    const http::Reply reply = send(call);
    if (is_worth_repeating(call, reply)) refuse_for(reply, "look for a file");
    return reply.succeeded();
  }

  http::Reply send(http::Call call) const {
    call.signature = signature_;
    call.certificates = certificates_;
    // The payload needn't be signed, since the router checks a file's hash itself.
    call.headers.emplace_back("x-amz-content-sha256: UNSIGNED-PAYLOAD");
    call.headers.emplace_back("Content-Type: application/octet-stream");
    if (session_) call.headers.push_back("x-amz-security-token: " + *session_);
    const auto deadline = std::chrono::steady_clock::now() + kLatestRetry;
    for (int tries = 1;; back_off(tries++)) {
      const auto is_last = [&] { return tries == kMostTries || std::chrono::steady_clock::now() > deadline; };
      try {
        http::Reply reply = http::send(call);
        if (!is_worth_repeating(call, reply) || is_last()) return reply;
      } catch (const http::Unreachable& error) {
        if (is_last()) refuse(Status::unavailable, "the router can't reach S3: {}", error.what());
      }
    }
  }

  http::Reply expect(const http::Call& call, std::string_view what) const {
    http::Reply reply = send(call);
    if (has_failed(reply)) refuse_for(reply, what);
    return reply;
  }

  http::AwsSignature signature_;
  std::optional<std::string> session_;
  std::string certificates_;
  std::string base_;  // An object's URL, up to its name.
};

}  // namespace

std::unique_ptr<Storage> open_s3_storage(const std::string& url) { return std::make_unique<S3Storage>(url); }

}  // namespace ingot::farm
