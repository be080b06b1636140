#include "farm/router/router.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <thread>

#include "base/file.h"
#include "base/process.h"
#include "farm/child.h"
#include "farm/digest.h"
#include "farm/router/api.h"
#include "io/data_folder.h"

namespace ingot::farm {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

void prepare_data_folder(fs::path& data) {
  if (data.empty()) {
    const std::optional<fs::path> folder = user_data_folder();
    if (!folder) fail("there is nowhere to keep the router's data, since HOME is not set; give --data");
    data = *folder / "router";
  }
  std::error_code error;
  if (create_directories(data, error)) permissions(data, fs::perms::owner_all, error);
  if (error) fail("can't keep the router's data in {}: {}", data.string(), error.message());
}

http::Tls read_tls(const RouterOptions& options) {
  if (options.certificate.empty() != options.certificate_key.empty()) fail("--tls-cert and --tls-key go together");
  if (options.certificate.empty()) return {};
  http::Tls tls{std::string(map_file(options.certificate).text()),
                std::string(map_file(options.certificate_key).text())};
  if (tls.certificate.empty() || tls.key.empty()) fail("the file of --tls-cert or of --tls-key is empty");
  return tls;
}

std::unique_ptr<Storage> open_storage(const RouterOptions& options) {
  const std::string& url = options.storage;
  if (url.starts_with("s3://")) return open_s3_storage(url);
  if (constexpr std::string_view kFile = "file://"; url.starts_with(kFile)) {
    return open_folder_storage(url.substr(kFile.size()));
  }
  if (url.find("://") != std::string::npos || url.starts_with("s3:"))
    fail("the storage must be a folder or s3://BUCKET[/PREFIX], not '{}'", url);
  return open_folder_storage(url.empty() ? options.data / "files" : fs::path(url));
}

// Writes a file that no other user can read at any moment. A file that has the right content already is kept, so that
// this works on a full disk.
void write_secret(const fs::path& path, const std::string& text) {
  if (exists(path) && map_file(path).text() == text && chmod(path.c_str(), 0600) == 0) return;
  const fs::path temporary = fs::path(path) += "." + random_hex(8);
  const Descriptor file(open(temporary.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600));
  if (file && file.write_all(text) && rename(temporary.c_str(), path.c_str()) == 0) return;
  const std::string reason = system_reason();
  unlink(temporary.c_str());
  fail("can't write {}: {}", path.string(), reason);
}

// The work that no request asks for. Every router does it, and any number may at once.
class Janitor {
 public:
  Janitor(const Services& services, const RouterOptions& options, Reporter& log)
      : services_(services), options_(options), log_(log) {}

  void expire_leases() {
    try {
      const int64_t now = services_.database.query("SELECT {now} AS now FROM settings").at(0).number("now");
      // While the router or its database was down or stalled, no worker could renew a lease. So no lease expires until
      // the workers have had a whole lease's time to do so.
      if (now - std::exchange(last_look_, now) > options_.lease.count() / 2) in_touch_since_ = now;
      if (now - in_touch_since_ < options_.lease.count()) return;
      services_.counters.expired_leases += services_.workers.expire_leases(now);
    } catch (const std::exception&) {
      last_look_ = 0;
    }
  }

  void sweep() const {
    try {
      services_.tasks.sweep(options_.keep.count());
      while (services_.files.sweep(options_.keep.count())) {
      }
    } catch (const std::exception& error) {
      log_.note(strformat("can't remove old files for now: {}", error.what()));
    }
  }

 private:
  const Services& services_;
  const RouterOptions& options_;
  Reporter& log_;
  int64_t last_look_ = 0;  // Both of these times are by the database's clock.
  int64_t in_touch_since_ = 0;
};

// The worker that a router starts gets a listener of its own on loopback, since the public listener's certificate may
// not cover that address.
class OwnWorker {
 public:
  OwnWorker(Api& api, Keys& keys, Reporter& log)
      : server_("127.0.0.1:0", {}, api), key_(keys.own_worker_key()), log_(log) {}

  void keep_running() {
    if (child_) {
      const std::optional<ProcessResult> ending = child_->poll();
      if (!ending) return;
      log_.note("the router's own worker " + ending->describe_ending());
      child_.reset();
    }
    if (Clock::now() < next_start_) return;
    next_start_ = Clock::now() + 5s;
    child_.emplace(ChildOptions{.command = {executable_path(), "worker", "--router-host=" + server_.url()},
                                .environment = {"INGOT_API_KEY=" + key_, "no_proxy=*"}});
  }

 private:
  http::Server server_;
  std::string key_;
  Reporter& log_;
  std::optional<Child> child_;
  Clock::time_point next_start_;
};

}  // namespace

void run_router(RouterOptions options, Reporter& log) {
  if (options.most_file_bytes > kMostParts * kPartBytes)
    fail("a file can have at most {} bytes", kMostParts * kPartBytes);
  const http::Tls tls = read_tls(options);
  prepare_data_folder(options.data);
  Database database(options.database.empty() ? "sqlite:" + (options.data / "router.db").string() : options.database);
  migrate(database);
  const std::unique_ptr<Storage> storage = open_storage(options);
  Keys keys(database);
  Files files(database, *storage, options.data, options.most_file_bytes);
  Tasks tasks(database, files);
  Workers workers(database, files, options.lease.count(), options.attempts);
  Counters counters;
  const Services services{database, keys, files, tasks, workers, counters};
  Api api(services, options.requests_per_second, log);

  const std::string admin_key = keys.admin_key();
  database.settle();
  write_secret(options.data / "admin.key", admin_key + "\n");
  const http::Server server(options.listen, tls, api);
  log.note("the admin key is in " + (options.data / "admin.key").string());
  if (tls.key.empty() && !server.is_on_loopback()) {
    log.note("keys and models cross the network in the clear, unless a proxy in front of this router adds TLS");
  }
  log.note("listening on " + server.url());
  std::optional<OwnWorker> worker;
  if (options.with_worker) worker.emplace(api, keys, log);

  // Sweeping has a thread of its own, because it may take long and the expiry of leases must not wait for it.
  Janitor janitor(services, options, log);
  const std::jthread sweeper([&](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    const auto pause = std::min<std::chrono::milliseconds>(options.keep / 4, 1min);
    while (!std::condition_variable_any().wait_for(lock, stop, pause, [&] { return stop.stop_requested(); })) {
      janitor.sweep();
    }
  });
  for (;; std::this_thread::sleep_for(std::min<std::chrono::milliseconds>(options.lease / 4, 1s))) {
    janitor.expire_leases();
    if (worker) worker->keep_running();
  }
}

}  // namespace ingot::farm
