// The loop that generates tokens, which ingot::Generator offers in C++ and in Python.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/generation/functions.h"

namespace ingot::generation {

// The host decides which tokens of a row count. The device may hold more, from a step that ran ahead or from a row that
// went on after its answer had ended, and the next prefill writes over those.
class TokenGenerator {
 public:
  // The program must outlive it. With `runs_ahead`, which is the default on a GPU, each step is enqueued before the
  // tokens of the one before it are read, so the device never waits for the host.
  explicit TokenGenerator(const Program& program, std::optional<bool> runs_ahead = std::nullopt);
  TokenGenerator(const TokenGenerator&) = delete;
  TokenGenerator& operator=(const TokenGenerator&) = delete;

  // These are as ingot::Generator's.
  void start(std::span<const Prompt> prompts, const GenerationOptions& options);
  bool next();
  const Answer& answer(size_t index) const;

  const Description& description() const { return engine_; }

 private:
  struct Row {
    Answer answer;
    // What the row's cache holds. A tile's tokens appear as a negative hash of the tile.
    std::vector<int64_t> cached;
    int64_t last_step = 0;  // The step after which the answer is cut.
    StopReason cut_reason = StopReason::none;
  };

  void plan_answer(Row& row, const Prompt& prompt, const GenerationOptions& options) const;
  void prefill(int64_t index, const Prompt& prompt);
  void start_decoder(std::span<const Prompt> prompts);
  void reset_sampler(std::span<const Prompt> prompts, uint64_t seed);
  void decode();
  void enqueue_step();
  void accept(std::span<const int64_t> tokens);
  int64_t last_open_step() const;
  void recover();

  ProgramState state_;
  Description engine_;
  Functions functions_;
  int64_t steps_ahead_;
  std::vector<Row> rows_;         // One for each row of the cache.
  std::vector<int64_t> lengths_;  // What the state `length` will be once the steps in flight have ended.

  // Of the batch at hand. A step draws one token for each row.
  size_t batch_ = 0;
  int64_t hidden_steps_ = 0;
  int64_t steps_enqueued_ = 0;
  int64_t steps_read_ = 0;
};

}  // namespace ingot::generation
