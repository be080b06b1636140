// The commands on tasks that exist.
#include "cli/farm/commands.h"
#include "cli/table.h"
#include "farm/client/submit.h"
#include "farm/http/client.h"
#include "io/paths.h"

namespace ingot::cli {
namespace {

using farm::Json;
using farm::text_field;

struct TaskOptions {
  farm::RouterAddress router;
  std::string id;

  Arguments arguments() { return concatenate({{{"ID", "", &id, "The task", true}}, router_arguments(router)}); }
};

std::string describe_task(const Json& task) {
  std::string text;
  const auto line = [&](std::string_view heading, const std::string& value) {
    if (!value.empty()) text += strformat("{:<9}{}\n", heading, printable(value));
  };
  for (const char* name : {"id", "user", "kind", "state", "arch", "routing"}) line(name, text_field(task, name));
  if (farm::flag_field(task, "awaits_files")) line("files", "still to be uploaded");
  line("tags", describe_tags(task.at("tags")));
  line("attempts", task.at("attempt").dump());
  for (const char* name : {"created", "started", "ended"}) {
    if (!task.at(name).is_null()) line(name, describe_time(task.at(name)) + " UTC");
  }
  line("error", text_field(task, "error", farm::kMostErrorBytes));
  if (!task.at("result").is_null()) {
    const farm::FileId result = farm::parse_file_id(task.at("result"));
    line("result", strformat("{} bytes, SHA-256 {}", result.size, result.hash));
  }
  return text;
}

// The kind `compilation` covers every kind of task but calibration.
Command cancel_kind(const std::string& name, const std::string& summary) {
  const auto options = std::make_shared<TaskOptions>();
  const auto run = [options, name](Console& console) {
    farm::Client client(options->router, console);
    const std::string route = farm::route_of_task(options->id);
    const std::string_view due = client.call("GET", route).at("kind") == "calibration" ? "calibration" : "compilation";
    if (due != name) fail("task {0} is a {1}; use `ingot cancel {1} {0}`", options->id, due);
    client.call("POST", route + "/cancel");
    console.print(strformat("cancelled {}\n", options->id));
    return 0;
  };
  return {.name = name,
          .summary = summary,
          .example = strformat("ingot cancel {} 5d41402abc4b2a76", name),
          .arguments = options->arguments(),
          .run = run};
}

}  // namespace

Command tasks_command() {
  struct Options {
    farm::RouterAddress router;
    int most = 50;
    std::string user;
    bool json = false;
  };
  const auto options = std::make_shared<Options>();
  const Arguments own{
      {.names = "-n,--limit", .value_name = "N", .target = &options->most, .help = "How many to list", .minimum = 1},
      {"--user", "NAME", &options->user, "Only this user's [yours, or with the scope admin everyone's]"},
      {"--json", "", &options->json, "Print JSON"},
  };
  const auto run = [options](Console& console) {
    farm::Client client(options->router, console);
    Json tasks = Json::array();
    for (std::string before; std::ssize(tasks) < options->most; before = "&before=" + text_field(tasks.back(), "id")) {
      const int64_t wanted = std::min<int64_t>(options->most - std::ssize(tasks), 1000);
      const std::string query = strformat("limit={}&user={}{}", wanted, farm::http::escape(options->user), before);
      const Json page = client.call("GET", "/v1/tasks?" + query).at("tasks");
      tasks.insert(tasks.end(), page.begin(), page.end());
      if (std::ssize(page) < wanted) break;
    }
    constexpr Align kLeft = Align::left;
    Table table({{"id", kLeft},
                 {"kind", kLeft},
                 {"state", kLeft},
                 {"arch", kLeft},
                 {"routing", kLeft},
                 {"created, UTC", kLeft},
                 {"tags", kLeft},
                 {"user", kLeft}});
    for (const Json& task : tasks) {
      table.add({task.at("id"), task.at("kind"), task.at("state"), task.at("arch"), task.at("routing"),
                 describe_time(task.at("created")), describe_tags(task.at("tags")), text_field(task, "user")});
    }
    console.print(options->json ? tasks.dump(2, ' ', true) + "\n" : tasks.empty() ? "no tasks\n" : table.render());
    return 0;
  };
  return {.name = "tasks",
          .example = "ingot tasks --limit 10",
          .arguments = concatenate({own, router_arguments(options->router)}),
          .run = run};
}

Command get_command() {
  struct Options : TaskOptions {
    bool wait = false;
    bool json = false;
  };
  const auto options = std::make_shared<Options>();
  const Arguments own{
      {"--wait", "", &options->wait, "Show its log until it ends. The exit status is 1 unless it completes"},
      {"--json", "", &options->json, "Print JSON"},
  };
  const auto run = [options](Console& console) {
    farm::Client client(options->router, console);
    const Json task = options->wait
                          ? farm::follow(client, options->id, [&](std::string_view text) { console.relay(text); })
                          : client.call("GET", farm::route_of_task(options->id));
    console.print(options->json ? task.dump(2, ' ', true) + "\n" : describe_task(task));
    return options->wait && task.at("state") != "completed" ? 1 : 0;
  };
  return {.name = "get",
          .example = "ingot get 5d41402abc4b2a76 --wait",
          .arguments = concatenate({options->arguments(), own}),
          .run = run};
}

Command download_command() {
  struct Options : TaskOptions {
    std::filesystem::path output;
  };
  const auto options = std::make_shared<Options>();
  const auto run = [options](Console& console) {
    farm::Client client(options->router, console);
    if (!options->output.empty()) check_outputs({options->output}, {});
    const Json task = client.call("GET", farm::route_of_task(options->id));
    console.wrote(farm::download_result(client, task, options->output));
    return 0;
  };
  return {
      .name = "download",
      .example = "ingot download 5d41402abc4b2a76 -o model.tgz",
      .arguments = concatenate(
          {options->arguments(), {{"-o,--output", "FILE", &options->output, "[the id, and the result's extension]"}}}),
      .run = run};
}

Command cancel_command() {
  return {.name = "cancel",
          .example = "ingot cancel compilation 5d41402abc4b2a76",
          .subcommands = {cancel_kind("compilation", "Stop a task of compile, build-plugin or kernelgen"),
                          cancel_kind("calibration", "Stop a task of calibrate")}};
}

}  // namespace ingot::cli
