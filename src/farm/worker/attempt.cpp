#include "farm/worker/attempt.h"

#include <csignal>
#include <thread>

#include "base/file.h"
#include "base/prefix.h"
#include "farm/child.h"
#include "farm/client/submit.h"
#include "farm/client/transfer.h"

namespace ingot::farm {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

class NotesToLog final : public Reporter {
 public:
  explicit NotesToLog(const TaskLog& log) : log_(log) {}
  void note(std::string_view message) override { log_.add(message); }

 private:
  const TaskLog& log_;
};

}  // namespace

Attempt::Attempt(const Client& client, Json claimed, const Limits& limits, std::chrono::milliseconds beat_limit)
    : for_beats_(client),
      client_(client),
      claimed_(std::move(claimed)),
      route_(
          strformat("{}/attempts/{}", route_of_task(text_field(claimed_, "task")), count_field(claimed_, "attempt"))),
      limits_(limits) {
  for_beats_.set_patience(0s);
  for_beats_.set_time_limit(beat_limit);
}

void Attempt::check_held() const {
  if (lost_) refuse(Status::conflict, "the task was cancelled, or its lease ran out");
}

void Attempt::send_log(Client& client) {
  log_.flush([&](const Json& piece) { client.call("POST", route_ + "/heartbeat", piece); });
}

void Attempt::beat() {
  Client client = for_beats_;
  try {
    send_log(client);
  } catch (const Refusal& refusal) {
    if (is_transient(refusal.status())) missed_a_beat_ = true;
    if (refusal.status() == Status::conflict || refusal.status() == Status::unauthorized) lost_ = true;
  }
}

void Attempt::release() {
  Client client = for_beats_;
  client.set_time_limit(3s);
  try {
    client.call("POST", route_ + "/release");
  } catch (const Error&) {
    // If the task can't be released, its lease will run out instead.
  }
}

// A transfer waits indefinitely for a router that is down. But a router may take heartbeats while its storage fails, as
// a full one can without saying why, and that would keep the task started for ever.
void Attempt::transfer(const std::function<void(Client&)>& move) {
  NotesToLog notes(log_);
  Client client = client_;
  client.set_patience(limits_.time);
  client.set_reporter(notes);
  for (;; check_held()) {
    missed_a_beat_ = false;
    try {
      return move(client);
    } catch (const Refusal& refusal) {
      if (!is_transient(refusal.status())) throw;
      beat();
      if (!missed_a_beat_) throw;
    }
  }
}

void Attempt::execute(const std::vector<std::string>& command, const fs::path& folder) {
  const Child child({.command = command,
                     .environment = {"TMPDIR=" + folder.parent_path().string()},
                     .folder = folder,
                     .output = log_.descriptor()});
  std::optional<ProcessResult> ending;
  for (std::chrono::milliseconds pause = 2ms; !(ending = child.poll()); pause = std::min(pause + 1ms, 50ms)) {
    check_held();
    if (Clock::now() > deadline_) fail("it ran past the worker's limit of {:g} s", limits_.time / 1.0s);
    if (child.memory_bytes() > limits_.memory_bytes) {
      fail("it took more memory than the worker's limit of {} bytes", limits_.memory_bytes);
    }
    std::this_thread::sleep_for(pause);
  }
  if (ending->succeeded()) return;
  // A service manager signals all of a worker's processes at once. Wait for the worker's own signal, so that the task
  // is released and not failed.
  if (ending->signal == SIGTERM) std::this_thread::sleep_for(4s);
  const std::string error = ending->signal == 0 ? log_.last_error() : "";
  fail("{}", error.empty() ? "its command " + ending->describe_ending() : error);
}

FileId Attempt::produce() {
  const TaskRequest task = parse_task(claimed_.at("request"));
  const TaskKind& kind = find_kind(task.kind);
  const TemporaryFolder scratch;
  const fs::path folder = scratch.path() / "task";
  create_directory(folder);
  const Advance advance = [&](int64_t /*done*/) { check_held(); };
  for (const auto& input : task.files) {
    const std::string route = strformat("{}/inputs/{}", route_, input.second.hash);
    transfer([&](Client& client) { download(client, route, input.second, folder / input.first, advance); });
  }

  const fs::path result = strformat("../result{}", kind.extension);
  log_.use_names({task, folder, result});
  deadline_ = Clock::now() + limits_.time;
  for (const auto& [name, value] : task.options) {
    if (kind.options.at(name) != Takes::model || flag_field(claimed_, "may_run_code")) continue;
    execute({executable_path(), "refuse-native-code", "./" + value}, folder);
  }
  std::vector<std::string> command = task.command(result);
  command.insert(command.begin(), installation_prefix() / "bin/ingot");
  command.emplace_back("--progress");
  execute(command, folder);

  FileId file = identify_file(folder / result, advance);
  transfer([&](Client& client) { upload(client, route_ + "/files/", folder / result, file, advance); });
  return file;
}

std::string Attempt::run() {
  const std::string name =
      strformat("attempt {} at task {}", count_field(claimed_, "attempt"), text_field(claimed_, "task"));
  log_.add(name);
  Json outcome;
  try {
    outcome["result"] = to_json(produce());
  } catch (const std::exception& error) {
    outcome["error"] = as_text(std::string(error.what()).substr(0, kMostErrorBytes / 3));
  }
  log_.close(outcome.contains("error") ? outcome["error"].get<std::string>() : "");
  try {
    // A router whose disk is full may have no space for the log, but still have enough for the task's error.
    try {
      send_log(client_);
    } catch (const Refusal& refusal) {
      if (refusal.status() != Status::disk_full) throw;
    }
    client_.call("POST", route_ + "/finish", outcome);
  } catch (const Error& error) {
    return strformat("{} was dropped: {}", name, error.what());
  }
  return outcome.contains("error") ? strformat("{} failed: {}", name, outcome["error"].get<std::string>())
                                   : name + " completed";
}

}  // namespace ingot::farm
