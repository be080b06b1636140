#include "ingot/generator.h"

#include "runtime/api/internals.h"
#include "runtime/generation/token_generator.h"

namespace ingot {

struct __attribute__((visibility("hidden"))) Generator::Impl {
  explicit Impl(const Engine& source) : engine(source), loop(Internals::program_of(engine)) {}

  Engine engine;
  generation::TokenGenerator loop;
};

Generator::Generator(const Engine& engine) : impl_(std::make_unique<Impl>(engine)) {}
Generator::Generator(Generator&& other) noexcept = default;
Generator& Generator::operator=(Generator&& other) noexcept = default;
Generator::~Generator() = default;

void Generator::start(const std::vector<Prompt>& prompts, const GenerationOptions& options) {
  impl_->loop.start(prompts, options);
}

bool Generator::next() { return impl_->loop.next(); }

const Answer& Generator::answer(size_t index) const { return impl_->loop.answer(index); }

}  // namespace ingot
