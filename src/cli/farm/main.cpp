// ingot-farm, to which `ingot` hands the commands that need a network. Users don't start it themselves.
#include <algorithm>
#include <csignal>

#include "cli/farm/commands.h"
#include "cli/interrupt.h"

int main(int argc, char** argv) {
  using namespace ingot::cli;
  clean_up_on_interrupt();
  // With these signals ignored, a closed connection or a file past its size limit is an error of that one call.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  Command root{.name = "ingot",
               .summary = "Compiles on other machines, through a router.",
               .example = "ingot router --with-worker",
               .subcommands = {router_command(), worker_command(), key_command(), workers_command(), tasks_command(),
                               get_command(), download_command(), cancel_command(), submit_command(),
                               refuse_native_code_command()}};
  for (const auto& [name, summary] : kFarmSummaries) {
    std::ranges::find(root.subcommands, name, &Command::name)->summary = summary;
  }
  return parse_and_run(root, argc, argv);
}
