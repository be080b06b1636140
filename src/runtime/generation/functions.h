// The functions of a generating engine, joined by the device memory that carries logits and tokens between them.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "runtime/generation/description.h"

namespace ingot::generation {

class Functions {
 public:
  // So many draws may be in flight. Each has an executor of its own, so that the host can wait for that one alone.
  static constexpr size_t kSlots = 2;

  // Both must outlive it.
  Functions(ProgramState& state, const Description& engine);

  // These read the caller's memory, and have ended when they return.
  void prefill(std::span<const int64_t> tokens, int64_t row, int64_t start);
  void encode_tile(const float* tile, std::span<const int64_t> positions);
  void encode_source(const Prompt& prompt, int64_t row);
  // Says how many rows the steps have, and how they draw. No step may be in flight during these two.
  void configure(int64_t rows, const Sampling& sampling);
  void set_tokens(std::span<const int64_t> tokens);

  // These two return at once on a GPU. `decode` takes the tokens that were last set or drawn.
  void decode() { decode_.enqueue(stream_.get()); }
  void draw(size_t slot) { samplers()[slot].enqueue(stream_.get()); }
  // Waits for that slot's draw, and returns a token for each row.
  std::span<const int64_t> drawn(size_t slot);

  // Waits for all runs, and throws if one has failed.
  void wait();

 private:
  struct Runner {
    Runner(ProgramState& state, std::string_view function);
    void enqueue(void* stream);
    void run(void* stream);

    Bindings bindings;
    std::unique_ptr<Executor> executor;
  };
  using Samplers = std::array<Runner, kSlots>;

  Samplers& samplers() { return sampling_.needs_sort() ? sample_top_ : sample_; }

  const Program& program_;
  const Description& engine_;
  bool on_gpu_;
  Sampling sampling_{.top_p = 0};  // As `settings_` has them, which starts as zeros.
  size_t rows_ = 0;

  // The executors come after the memory and the stream, so that they have waited before those are freed.
  std::shared_ptr<void> stream_;
  Allocation logits_;
  Allocation tokens_;
  Allocation settings_;
  std::array<Allocation, kSlots> drawn_;  // Host memory that the kernels write, which spares each step a copy.
  Runner decode_;
  Samplers sample_;
  Samplers sample_top_;
  std::optional<Runner> prefill_;
  std::optional<Runner> encode_;
};

}  // namespace ingot::generation
