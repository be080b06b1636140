#include "farm/client/submit.h"

#include "cli/farm/commands.h"
#include "io/paths.h"

namespace ingot::cli {

Command submit_command() {
  struct Options {
    farm::RouterAddress router;
    farm::TaskRequest task;
    std::filesystem::path output;
    bool refresh_manifest = false;
  };
  const auto options = std::make_shared<Options>();
  const auto add_option = [options](const std::string& text) {
    const size_t equals = text.find('=');
    options->task.options.push_back(
        {text.substr(0, equals), equals == std::string::npos ? "" : text.substr(equals + 1)});
  };
  const Arguments own{
      {"KIND", "", &options->task.kind, "", true},
      {"--arch-spec", "SPEC", &options->task.arch, "", true},
      {"--option", "NAME[=VALUE]", Repeated{add_option}, ""},
      {"--output", "FILE", &options->output, ""},
      {"--refresh-manifest", "", &options->refresh_manifest, ""},
  };
  const auto run = [options](Console& console) {
    farm::hardware_of(options->task.arch);  // Refuses a misspelt spec before the files are hashed.
    farm::Client client(options->router, console);
    const farm::Submission submission = farm::gather(options->task, options->refresh_manifest, console);
    if (!options->output.empty()) {
      std::vector<std::filesystem::path> inputs;
      for (const auto& [path, source] : submission.sources) inputs.push_back(source);
      check_outputs({options->output}, inputs);
    }
    const std::string id =
        farm::submit(client, submission, [&](const std::string& made) { console.print(made + "\n"); });
    const farm::Json task = farm::follow(client, id, [&](std::string_view text) { console.relay(text); });
    farm::expect_completed(task);
    if (options->output.empty()) {
      console.note(strformat("the task is completed; `ingot download {}` fetches its result", id));
    } else {
      console.wrote(farm::download_result(client, task, options->output));
    }
    return 0;
  };
  return {.name = "submit",
          .arguments = concatenate(
              {own, router_arguments(options->router), task_arguments(options->task.routing, options->task.tags)}),
          .run = run};
}

}  // namespace ingot::cli
