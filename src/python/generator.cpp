// The native loop behind ingot.Generator.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "package/extract.h"
#include "python/program.h"
#include "runtime/generation/token_generator.h"

namespace ingot::python {
namespace {

using namespace nb::literals;
using generation::TokenGenerator;

// Each prompt is its tokens, and the bytes of its float32 media.
void start(TokenGenerator& self, const std::vector<std::pair<std::vector<int64_t>, nb::bytes>>& given,
           std::optional<int64_t> max_new_tokens, std::optional<float> temperature, std::optional<int64_t> top_k,
           std::optional<float> top_p, std::optional<uint64_t> seed) {
  std::vector<Prompt> prompts;
  for (const auto& [tokens, bytes] : given) {
    std::vector<float> media(bytes.size() / sizeof(float));
    if (!media.empty()) std::memcpy(media.data(), bytes.data(), media.size() * sizeof(float));
    prompts.push_back({tokens, std::move(media)});
  }
  const WithoutGil unlocked;
  self.start(prompts, {max_new_tokens, temperature, top_k, top_p, seed});
}

}  // namespace

void define_generator(nb::module_& module) {
  module.def(
      "unpack_package",
      [](const std::filesystem::path& package, const std::filesystem::path& folder) {
        const WithoutGil unlocked;
        Reporter silent;
        extract({.package = package, .folder = folder}, silent);
      },
      "package"_a, "folder"_a);

  nb::enum_<StopReason>(module, "StopReason")
      .value("none", StopReason::none)
      .value("stop_token", StopReason::stop_token)
      .value("max_new_tokens", StopReason::max_new_tokens)
      .value("max_tokens", StopReason::max_tokens);

  nb::class_<Answer>(module, "Answer")
      .def_ro("tokens", &Answer::tokens)
      .def_ro("stop_reason", &Answer::stop_reason)
      .def_ro("cached_tokens", &Answer::cached_tokens)
      .def_prop_ro("last_token", [](const Answer& self) { return self.tokens.at(self.tokens.size() - 1); });

  nb::class_<TokenGenerator>(module, "Generator", "One thread uses it at a time.")
      .def(
          "__init__",
          [](TokenGenerator* self, const LoadedProgram& loaded, std::optional<bool> runs_ahead) {
            const WithoutGil unlocked;
            new (self) TokenGenerator(*loaded.program, runs_ahead);
          },
          "program"_a, "runs_ahead"_a = nb::none(), nb::keep_alive<1, 2>())
      .def_prop_ro("max_tokens", [](const TokenGenerator& self) { return self.description().max_tokens; })
      .def_prop_ro("max_batch", [](const TokenGenerator& self) { return self.description().max_batch; })
      .def("start", start, "prompts"_a, "max_new_tokens"_a = nb::none(), "temperature"_a = nb::none(),
           "top_k"_a = nb::none(), "top_p"_a = nb::none(), "seed"_a = nb::none())
      .def("next",
           [](TokenGenerator& self) {
             const WithoutGil unlocked;
             return self.next();
           })
      .def("answer", &TokenGenerator::answer, "index"_a, nb::rv_policy::reference_internal);
}

}  // namespace ingot::python
