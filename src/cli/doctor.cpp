#include "workflow/doctor.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "base/process.h"
#include "cli/commands.h"
#include "cli/farm/shared.h"

namespace ingot::cli {
namespace {

std::string describe(const Finding& finding) {
  constexpr std::array kStates{"ok", "missing", "BROKEN"};
  std::string lead = strformat("{:<16}{:<9}", finding.subject, kStates.at(static_cast<size_t>(finding.state)));
  std::string text;
  std::istringstream lines(finding.text);
  for (std::string line; std::getline(lines, line); lead.assign(lead.size(), ' '))
    text += lead + printable(line) + "\n";
  return text;
}

// Only the farm's program has the libraries for a network, so this runs one of its commands.
Finding examine_router(const std::string& host, const std::filesystem::path& key_file) {
  if (host.empty() && key_file.empty() && !environment_variable("INGOT_ROUTER_HOST")) {
    return {"router", Finding::State::missing,
            "none is named; to compile on other machines, set INGOT_ROUTER_HOST and INGOT_API_KEY"};
  }
  std::vector<std::string> command{executable_path(), "workers"};
  if (!host.empty()) command.push_back("--router-host=" + host);
  if (!key_file.empty()) command.push_back("--router-key-file=" + key_file.string());
  const ProcessResult result = run_process(command);
  if (result.succeeded()) return {"router", Finding::State::found, "it answers, and takes the key\n" + result.output};
  constexpr std::string_view kLead = "error: ";
  return {"router", Finding::State::broken, result.errors.substr(result.errors.starts_with(kLead) ? kLead.size() : 0)};
}

}  // namespace

Command doctor_command() {
  struct Options {
    std::string host;
    std::filesystem::path key_file;
  };
  const auto options = std::make_shared<Options>();
  const auto run = [options](Console& console) {
    console.progress("examining this machine", 0, 0);
    std::vector<Finding> findings = examine_machine();
    findings.push_back(examine_router(options->host, options->key_file));
    console.print(join(findings, "", describe));
    return std::ranges::count(findings, Finding::State::broken, &Finding::state) == 0 ? 0 : 1;
  };
  return {.name = "doctor",
          .summary = "Say what this machine has, and how to get what is missing",
          .example = "ingot doctor",
          .arguments = router_arguments(options->host, options->key_file),
          .run = run};
}

}  // namespace ingot::cli
