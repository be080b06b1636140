// The commands that run until they are stopped.
#include <cstdio>

#include "cli/farm/commands.h"
#include "cli/interrupt.h"
#include "farm/router/router.h"
#include "farm/worker/native_code.h"
#include "farm/worker/worker.h"

namespace ingot::cli {
namespace {

// One line for each note, with the time. Any thread may write to it.
class ServiceLog final : public Reporter {
 public:
  void note(std::string_view message) override {
    const auto now = std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
    std::fputs(strformat("{} {}\n", describe_time(now), printable(message)).c_str(), stderr);
  }
};

}  // namespace

Command router_command() {
  const auto options = std::make_shared<farm::RouterOptions>();
  const Arguments arguments{
      {"--listen", "HOST:PORT", &options->listen, "Where to listen; 0.0.0.0:8470 lets other machines in"},
      {"--data", "DIR", &options->data, "For admin.key, and by default all else [~/.local/share/ingot/router]"},
      {"--database", "URL", &options->database, "sqlite:PATH or postgresql://USER@HOST/NAME [SQLite in --data]"},
      {"--storage", "URL", &options->storage, "A folder or s3://BUCKET[/PREFIX] [a folder in --data]"},
      {"--with-worker", "", &options->with_worker, "Run a worker on this machine too"},
      {"--tls-cert", "FILE", &options->certificate, "Serve HTTPS with this PEM certificate chain"},
      {"--tls-key", "FILE", &options->certificate_key, "The certificate's private key"},
      duration_argument("--lease", options->lease, "How long a worker may be silent before it loses its task [30s]"),
      {.names = "--attempts",
       .value_name = "N",
       .target = &options->attempts,
       .help = "How many workers a task may lose before it fails",
       .minimum = 1},
      duration_argument("--keep", options->keep, "How long files and logs stay after their last use [7d]"),
      size_argument("--max-file-size", options->most_file_bytes, "The largest file that it takes [32G]"),
      {.names = "--max-rate",
       .value_name = "N",
       .target = &options->requests_per_second,
       .help = "The most requests a second from one key",
       .minimum = 1},
  };
  const auto run = [options](Console&) -> int {
    if (options->lease < std::chrono::seconds(1) || options->keep < std::chrono::seconds(1)) {
      throw UsageError("--lease and --keep must be at least 1s");
    }
    ServiceLog log;
    farm::run_router(*options, log);
  };
  return {.name = "router", .example = "ingot router --data farm --with-worker", .arguments = arguments, .run = run};
}

Command worker_command() {
  const auto options = std::make_shared<farm::WorkerOptions>();
  const Arguments own{
      {"-a,--arch-spec", "SPEC", Repeated{[options](const std::string& spec) { options->specs.push_back(spec); }},
       "Offer only this; repeatable [the first GPU, and the CPU]"},
      tag_argument("--tag", options->tags, "A label. With routing=NAME it takes only tasks with --routing NAME"),
      duration_argument("--time-limit", options->limits.time, "For each task's command [1h]"),
      size_argument("--memory-limit", options->limits.memory_bytes,
                    "For each task [three quarters of the machine's or the container's]"),
  };
  const auto run = [options](Console&) -> int {
    if (options->tags.contains("routing") && options->tags.at("routing").empty()) {
      throw UsageError("the tag 'routing' needs a name; leave it out to join the shared pool");
    }
    ServiceLog log;
    farm::run_worker(*options, log, before_dying);
  };
  return {.name = "worker",
          .example = "ingot worker --router-host https://farm.example.com --router-key-file worker.key",
          .arguments = concatenate({own, router_arguments(options->router)}),
          .run = run};
}

Command refuse_native_code_command() {
  const auto model = std::make_shared<std::filesystem::path>();
  return {.name = "refuse-native-code", .arguments = {{"MODEL", "", model.get(), "", true}}, .run = [model](Console&) {
            farm::refuse_native_code(*model);
            return 0;
          }};
}

}  // namespace ingot::cli
