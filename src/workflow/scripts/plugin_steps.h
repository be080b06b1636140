// What is left to do after `prepare --plugin`: as commands, and as a script.
#pragma once

#include "workflow/prepare.h"

namespace ingot {

struct PluginState {
  // A stale library was built for other regions than the model now has.
  enum class Built : uint8_t { no, stale, yes };

  std::string name;  // With its namespace.
  std::string stem;  // The stem of its files' names.
  std::vector<std::string> selectors;
  size_t nodes = 0;
  size_t variants = 0;
  Built built = Built::no;
};

// It looks for each one as plugins/<Name>.so beside the ONNX file.
std::vector<PluginState> find_plugin_states(const PreparedFiles& files, Reporter& reporter);

// Returns the shell commands that build the missing plugins, and then compile and verify the model.
std::vector<std::string> remaining_commands(const PreparedFiles& files, const std::vector<PluginState>& plugins);

// Writes those commands as a script, which takes the target and the precision as its arguments.
void write_kernelgen_script(const std::filesystem::path& script, const PreparedFiles& files,
                            const std::vector<PluginState>& plugins);

}  // namespace ingot
