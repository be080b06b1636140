#include "runtime/generation/token_generator.h"

#include <algorithm>
#include <array>
#include <limits>
#include <random>

#include "base/error.h"
#include "base/hash.h"

namespace ingot::generation {
namespace {

uint64_t random_seed() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

int64_t tile_key(std::span<const float> tile) {
  return ~static_cast<int64_t>(checksum({reinterpret_cast<const char*>(tile.data()), tile.size_bytes()}) >> 1);
}

}  // namespace

TokenGenerator::TokenGenerator(const Program& program, std::optional<bool> runs_ahead)
    : state_(program),
      engine_(describe(state_)),
      functions_(state_, engine_),
      steps_ahead_(runs_ahead.value_or(program.plan().requirements.backend == Backend::cuda) ? 1 : 0),
      rows_(engine_.max_batch),
      lengths_(engine_.max_batch) {
  for (Row& row : rows_) {
    row.answer.tokens.reserve(engine_.max_tokens);
    row.cached.reserve(engine_.max_tokens);
  }
}

void TokenGenerator::start(std::span<const Prompt> prompts, const GenerationOptions& options) {
  check_prompts(engine_, prompts);
  const Sampling sampling = resolve_sampling(engine_, options);
  if (options.max_new_tokens && *options.max_new_tokens < 1) {
    fail("the number of new tokens must be at least 1, but is {}", *options.max_new_tokens);
  }
  try {
    functions_.wait();
    batch_ = prompts.size();
    steps_enqueued_ = steps_read_ = 0;
    hidden_steps_ = std::max<int64_t>(0, engine_.prompt_steps - (engine_.lead_tokens(prompts[0]) - 1));
    for (size_t row = 0; row < batch_; ++row) plan_answer(rows_[row], prompts[row], options);
    functions_.configure(std::ssize(prompts), sampling);
    reset_sampler(prompts, options.seed ? *options.seed : random_seed());
    if (engine_.has_encoder()) return start_decoder(prompts);
    for (int64_t row = 0; row < std::ssize(prompts); ++row) prefill(row, prompts[row]);
  } catch (...) {
    recover();
    throw;
  }
}

void TokenGenerator::plan_answer(Row& row, const Prompt& prompt, const GenerationOptions& options) const {
  const int64_t capacity = engine_.max_tokens - engine_.lead_tokens(prompt) - hidden_steps_;
  const int64_t wanted = options.max_new_tokens.value_or(std::numeric_limits<int64_t>::max());
  row.last_step = hidden_steps_ + std::min(capacity, wanted) - 1;
  row.cut_reason = wanted <= capacity ? StopReason::max_new_tokens : StopReason::max_tokens;
  row.answer.tokens.clear();
  row.answer.stop_reason = StopReason::none;
  row.answer.cached_tokens = 0;
}

void TokenGenerator::reset_sampler(std::span<const Prompt> prompts, uint64_t seed) {
  const Plan& plan = state_.program().plan();
  const std::array<uint64_t, 2> random{seed, 0};
  if (has_state(plan, "ingot.random"))
    state_.write("ingot.random", random.data(), DType::i64, Dims{2}, /*on_device=*/false);
  if (has_state(plan, "sampler.step")) {
    const int64_t step = engine_.has_encoder() ? engine_.lead_tokens(prompts[0]) - 1 : 0;
    state_.write("sampler.step", &step, DType::i64, Dims{1}, /*on_device=*/false);
  }
  if (!has_state(plan, "sampler.seen")) return;
  Tensor seen(DType::boolean, {engine_.max_batch, engine_.logits});
  for (int64_t row = 0; row < std::ssize(prompts); ++row) {
    const auto mark = [&](int64_t token) {
      if (token < engine_.logits) seen.mutable_values<uint8_t>()[row * engine_.logits + token] = 1;
    };
    if (engine_.has_encoder()) mark(engine_.decoder_start);
    if (!engine_.has_encoder() || engine_.encodes_media()) std::ranges::for_each(prompts[row].tokens, mark);
  }
  state_.write("sampler.seen", seen);
}

void TokenGenerator::prefill(int64_t index, const Prompt& prompt) {
  std::vector<int64_t> places;
  for (int64_t position = 0; position < std::ssize(prompt.tokens); ++position) {
    if (prompt.tokens[position] == engine_.image_token) places.push_back(position);
  }
  const size_t tiles = places.empty() ? 0 : places.size() / engine_.tile_tokens;
  const auto pixels_of = [&](size_t tile) {
    return std::span(prompt.media).subspan(tile * (prompt.media.size() / tiles), prompt.media.size() / tiles);
  };
  const auto places_of = [&](size_t tile) {
    return std::span(places).subspan(tile * engine_.tile_tokens, engine_.tile_tokens);
  };
  std::vector<int64_t> keys = prompt.tokens;
  for (size_t tile = 0; tile < tiles; ++tile) {
    const int64_t key = tile_key(pixels_of(tile));
    for (const int64_t position : places_of(tile)) keys[position] = key;
  }

  // A model may let a tile's tokens all see each other, so they go into one run.
  const auto before_tile = [&](int64_t position) {
    for (size_t tile = 0; tile < tiles; ++tile) {
      if (places_of(tile).front() < position && position <= places_of(tile).back()) return places_of(tile).front();
    }
    return position;
  };

  // The last token is computed again in any case, for its logits.
  Row& row = rows_[index];
  const int64_t count = std::ssize(keys);
  const int64_t shared = std::ranges::mismatch(keys, row.cached).in1 - keys.begin();
  const int64_t kept = before_tile(std::min(shared, count - 1));
  for (size_t tile = 0; tile < tiles; ++tile) {
    if (places_of(tile).front() >= kept) functions_.encode_tile(pixels_of(tile).data(), places_of(tile));
  }
  for (int64_t start = kept; start < count;) {
    const int64_t end = before_tile(std::min(start + engine_.chunk_tokens, count));
    if (end <= start) fail("a tile's tokens don't fit the {} that this engine's prefill takes", engine_.chunk_tokens);
    functions_.prefill(std::span(prompt.tokens).subspan(start, end - start), index, start);
    start = end;
  }
  row.cached.assign(keys.begin(), keys.end());
  row.answer.cached_tokens = kept;
  lengths_[index] = count;
}

void TokenGenerator::start_decoder(std::span<const Prompt> prompts) {
  for (int64_t row = 0; row < std::ssize(prompts); ++row) {
    functions_.encode_source(prompts[row], row);
    lengths_[row] = 0;
  }
  std::vector<int64_t> tokens(prompts.size(), engine_.decoder_start);
  for (int64_t position = 0; position < engine_.lead_tokens(prompts[0]); ++position) {
    for (size_t row = 0; position > 0 && row < prompts.size(); ++row) tokens[row] = prompts[row].tokens[position - 1];
    functions_.set_tokens(tokens);
    decode();
    functions_.wait();
  }
}

void TokenGenerator::decode() {
  // A row whose answer has ended still takes part in the batch's steps. Once it is full, it starts over with no cache.
  bool has_full_row = false;
  for (size_t row = 0; row < batch_; ++row) {
    if (lengths_[row] < engine_.max_tokens) continue;
    has_full_row = true;
    lengths_[row] = 0;
    rows_[row].cached.clear();
  }
  if (has_full_row)
    state_.write("length", lengths_.data(), DType::i64, std::array{engine_.max_batch}, /*on_device=*/false);
  functions_.decode();
  for (size_t row = 0; row < batch_; ++row) ++lengths_[row];
}

void TokenGenerator::enqueue_step() {
  // The first step draws from the logits that `start` left.
  if (steps_enqueued_ > 0) decode();
  functions_.draw(steps_enqueued_++ % Functions::kSlots);
}

// It is negative if every answer has ended.
int64_t TokenGenerator::last_open_step() const {
  int64_t last = -1;
  for (const Row& row : std::span(rows_).first(batch_)) {
    if (row.answer.stop_reason == StopReason::none) last = std::max(last, row.last_step);
  }
  return last;
}

void TokenGenerator::accept(std::span<const int64_t> tokens) {
  for (size_t index = 0; index < batch_; ++index) {
    Row& row = rows_[index];
    Answer& answer = row.answer;
    if (answer.stop_reason != StopReason::none) continue;
    // The cache has a token only once it has been decoded, which is how the next one came about.
    if (!answer.tokens.empty() && !engine_.has_encoder()) row.cached.push_back(answer.tokens.back());
    answer.tokens.push_back(tokens[index]);
    if (std::ranges::count(engine_.stop_tokens, tokens[index]) > 0) {
      answer.stop_reason = StopReason::stop_token;
    } else if (steps_read_ > row.last_step) {
      answer.stop_reason = row.cut_reason;
    }
  }
}

bool TokenGenerator::next() {
  const int64_t last_step = last_open_step();
  if (last_step < 0) return false;
  try {
    std::span<const int64_t> tokens;
    do {
      while (steps_enqueued_ <= std::min(steps_read_ + steps_ahead_, last_step)) enqueue_step();
      tokens = functions_.drawn(steps_read_++ % Functions::kSlots);
    } while (steps_read_ <= hidden_steps_);
    accept(tokens);
    if (last_open_step() < 0) functions_.wait();
  } catch (...) {
    recover();
    throw;
  }
  return true;
}

const Answer& TokenGenerator::answer(size_t index) const {
  if (index >= batch_) fail("there is no answer {}: the generator was started on {} prompt(s)", index, batch_);
  return rows_[index].answer;
}

// A failed run may have left anything in the cache, and a NaN there would spoil even the attention that masks it.
void TokenGenerator::recover() {
  batch_ = 0;
  for (Row& row : rows_) row.cached.clear();
  try {
    functions_.wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller is about to throw the first error.
  }
  state_.reset();
}

}  // namespace ingot::generation
