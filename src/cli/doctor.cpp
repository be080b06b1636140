#include "workflow/doctor.h"

#include <algorithm>
#include <array>
#include <sstream>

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

}  // namespace

Command doctor_command() {
  struct Options {
    std::string host;
    std::filesystem::path key_file;
  };
  const auto options = std::make_shared<Options>();
  const auto run = [options](Console& console) {
    std::vector<std::string> router_words;
    if (!options->host.empty()) router_words.push_back("--router-host=" + options->host);
    if (!options->key_file.empty()) router_words.push_back("--router-key-file=" + options->key_file.string());
    console.progress("examining this machine", 0, 0);
    const std::vector<Finding> findings = examine_machine(router_words);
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
