/// @file
/// Generates tokens with an engine that `ingot build` made from a transformers checkpoint. This is C++17.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "ingot/export.h"
#include "ingot/runtime.h"

namespace ingot {

/// What one answer is to follow.
struct Prompt {
  /// The whole conversation so far, or the source of an encoder-decoder. If the encoder takes `media`, these are the
  /// decoder's first tokens after its start token, and are usually left empty.
  std::vector<std::int64_t> tokens;
  /// The features of a recording, or the tiles of the images one after another, as the checkpoint's processor gives
  /// them. Each has the shape of the input `media` of the engine's function `encode`.
  std::vector<float> media = {};
};

/// How tokens are drawn. What isn't set is as the checkpoint's generation_config has it.
struct GenerationOptions {
  std::optional<std::int64_t> max_new_tokens;  ///< By default, as many as the engine has room for.
  std::optional<float> temperature;            ///< 0 is greedy. With `top_k` or `top_p`, it never defaults to 0.
  std::optional<std::int64_t> top_k;           ///< Draws from this many of the likeliest tokens; 0 is all.
  std::optional<float> top_p;                  ///< Then from the fewest that have this much probability; 1 is all.
  std::optional<std::uint64_t> seed;           ///< The same seed repeats an answer. By default it is random.
};

/// Why an answer has ended.
enum class StopReason : std::uint8_t {
  none,            ///< It hasn't.
  stop_token,      ///< The model ended it. That token is the answer's last.
  max_new_tokens,  ///< It is as long as the options allow.
  max_tokens,      ///< Together with its prompt, it has the `--max-tokens` that the engine was built with.
};

/// The tokens that have been generated for one prompt.
struct Answer {
  std::vector<std::int64_t> tokens;           ///< Without the prompt's.
  StopReason stop_reason = StopReason::none;  ///< Why there are no more.
  std::size_t cached_tokens = 0;              ///< So many of the prompt's tokens were in the cache already.
};

/// A KV cache, and the loop that generates on it. One thread may use it at a time, so give each thread its own.
///
/// Each prompt of a batch has a row of the cache. Whatever a prompt has in common with the start of that row's last
/// prompt and answer isn't computed again, so pass the whole conversation at every turn.
class INGOT_API Generator {
 public:
  /// Allocates the cache and the activations. The generator keeps the engine alive.
  explicit Generator(const Engine& engine);
  /// A generator that was moved from can only be assigned to or destroyed.
  Generator(Generator&& other) noexcept;
  /// @copydoc Generator(Generator&&)
  Generator& operator=(Generator&& other) noexcept;
  /// Waits for a step that is still in flight.
  ~Generator();

  /// Reads up to `--max-batch` prompts, whose lengths may differ, and drops any answers that are unfinished.
  void start(const std::vector<Prompt>& prompts, const GenerationOptions& options = {});
  /// Adds one token to each answer that hasn't ended, or returns false if all had. It allocates nothing once the first
  /// steps of a batch of this size have run.
  bool next();
  /// The answer so far to the prompt at this position. The reference lasts until the next start().
  const Answer& answer(std::size_t index = 0) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ingot
