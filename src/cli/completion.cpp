// Each script asks the parser what may come next, so none of them knows a command or an option.
#include <map>

#include "base/error.h"
#include "cli/commands.h"

namespace ingot::cli {
namespace {

// Bash splits a word at = and :, so the line is split here instead.
constexpr std::string_view kBash = R"sh(_ingot() {
  local line=${COMP_LINE:0:COMP_POINT} words word rest
  read -a words <<<"$line"
  [[ $line == *[^\\][[:space:]] ]] && words+=("")
  COMPREPLY=()
  while IFS=$'\t' read -r word rest; do
    COMPREPLY+=("${word#*=}")
  done < <("${words[0]/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _ingot ingot
)sh";

constexpr std::string_view kZsh = R"sh(#compdef ingot
_ingot() {
  local -a found
  found=(${(f)"$(${~words[1]} __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then
    found=("${(@)found//$'\t'/:}")
    _describe ingot found
  else
    compset -P '--*='
    _files
  fi
}
if [[ $funcstack[1] == _ingot ]]; then _ingot "$@"; else compdef _ingot ingot; fi
)sh";

constexpr std::string_view kFish = R"sh(function __ingot_complete
  set -l words (commandline --current-process --tokenize --cut-at-cursor)
  set -l last (commandline --current-token --cut-at-cursor)
  set -l found ($words[1] __complete $words[2..] "$last" 2>/dev/null)
  set -q found[1]; and printf '%s\n' $found
end
complete --command ingot --condition '__ingot_complete >/dev/null' --no-files --arguments '(__ingot_complete)'
)sh";

}  // namespace

Command completion_command() {
  static const std::map<std::string, std::string_view> scripts{{"bash", kBash}, {"fish", kFish}, {"zsh", kZsh}};
  const auto shell = std::make_shared<std::string>();
  const auto run = [shell](Console& console) {
    const auto script = scripts.find(*shell);
    if (script == scripts.end()) throw UsageError(strformat("SHELL must be bash, fish or zsh, not '{}'", *shell));
    console.print(script->second);
    return 0;
  };
  return {.name = "completion",
          .summary = "Print a script that makes a shell complete Ingot's commands",
          .example = "ingot completion bash > ~/.local/share/bash-completion/completions/ingot",
          .arguments = {{.names = "SHELL",
                         .target = shell.get(),
                         .help = "bash, fish or zsh",
                         .required = true,
                         .suggestions = {"bash", "fish", "zsh"}}},
          .run = run};
}

}  // namespace ingot::cli
