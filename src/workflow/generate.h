// `ingot generate`: streams a package's answer to a prompt.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/reporter.h"

namespace ingot {

// A setting that isn't given is as the checkpoint has it.
struct GenerateOptions {
  std::filesystem::path package;
  std::string prompt;
  std::vector<std::filesystem::path> images;
  std::filesystem::path audio;
  bool raw = false;  // Whether to leave the chat template out.
  std::optional<int> max_new_tokens;
  std::optional<double> temperature;
  std::optional<int> top_k;
  std::optional<double> top_p;
  std::optional<int> seed;
};

struct GenerateResult {
  int64_t prompt_tokens = 0;
  int64_t new_tokens = 0;
  double first_token_seconds = 0;
  double later_tokens_seconds = 0;
};

// The text goes to this process's stdout as it comes.
GenerateResult generate(const GenerateOptions& options, Reporter& reporter);

}  // namespace ingot
