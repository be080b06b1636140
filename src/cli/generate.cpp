#include "workflow/generate.h"

#include <memory>

#include "base/format.h"
#include "cli/commands.h"

namespace ingot::cli {
namespace {

std::string describe_speed(const GenerateResult& result) {
  std::string text = strformat("prompt: {} tokens in {:.1f} ms; answer: {} tokens", result.prompt_tokens,
                               result.first_token_seconds * 1e3, result.new_tokens);
  // The first token's time is the prompt's.
  const bool has_steps = result.new_tokens > 1;
  const double rate = has_steps ? static_cast<double>(result.new_tokens - 1) / result.later_tokens_seconds
                                : 1 / result.first_token_seconds;
  return strformat("{} at {:.1f} tokens/s\n", text, rate);
}

}  // namespace

Command generate_command() {
  const auto options = std::make_shared<GenerateOptions>();
  const Arguments arguments{
      {"PACKAGE", "", &options->package, "A .tgz or an unpacked folder, built from a transformers checkpoint", true},
      {"--prompt", "TEXT", &options->prompt, "The user's message, or the text to go on from"},
      {"--image", "FILE", Repeated{[&images = options->images](const std::string& path) { images.emplace_back(path); }},
       "An image for a model that takes them; repeatable"},
      {"--audio", "FILE", &options->audio, "A recording for a speech model"},
      {"--raw", "", &options->raw, "Leave the chat template out"},
      {"--max-new-tokens", "N", &options->max_new_tokens, "Cut the answer here [where the package's cache is full]",
       false, 1},
      {"--temperature", "X", &options->temperature, "0 is greedy [the checkpoint's]"},
      {"--top-k", "N", &options->top_k, "Draw from this many of the likeliest tokens; 0 is all [the checkpoint's]"},
      {"--top-p", "X", &options->top_p, "Draw from the fewest tokens that have this probability [the checkpoint's]"},
      {"--seed", "N", &options->seed, "The same seed repeats an answer [random]"},
  };
  const auto run = [options](Console& console) {
    if (options->prompt.empty() && options->audio.empty() && options->images.empty()) {
      throw UsageError("give --prompt, --image or --audio");
    }
    if (options->top_p && (*options->top_p == 0 || *options->top_p > 1)) {
      throw UsageError("--top-p must be above 0 and at most 1");
    }
    console.relay(describe_speed(generate(*options, console)));
    return 0;
  };
  return {.name = "generate",
          .summary = "Stream a language, speech or vision-language model's answer to a prompt",
          .example = "ingot generate model.tgz --prompt 'Why is the sky blue?'",
          .arguments = arguments,
          .run = run};
}

}  // namespace ingot::cli
