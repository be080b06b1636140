#include "workflow/generate.h"

#include "base/format.h"
#include "io/python.h"

namespace ingot {

GenerateResult generate(const GenerateOptions& options, Reporter& reporter) {
  std::vector<std::string> arguments;
  // An option and its value are passed as one word, since the value may start with a dash.
  const auto pass = [&](std::string_view name, const auto& value) {
    arguments.push_back(strformat("--{}={}", name, value));
  };
  pass("package", options.package.string());
  pass("prompt", options.prompt);
  for (const std::filesystem::path& image : options.images) pass("image", image.string());
  if (!options.audio.empty()) pass("audio", options.audio.string());
  if (options.raw) arguments.emplace_back("--raw");
  if (options.max_new_tokens) pass("max-new-tokens", *options.max_new_tokens);
  if (options.temperature) pass("temperature", *options.temperature);
  if (options.top_k) pass("top-k", *options.top_k);
  if (options.top_p) pass("top-p", *options.top_p);
  if (options.seed) pass("seed", *options.seed);
  const auto result = run_python("ingot._generate", arguments, reporter);
  return {.prompt_tokens = std::stoll(result.at("prompt_tokens")),
          .new_tokens = std::stoll(result.at("new_tokens")),
          .first_token_seconds = std::stod(result.at("first_token_seconds")),
          .later_tokens_seconds = std::stod(result.at("later_tokens_seconds"))};
}

}  // namespace ingot
