#include "compiler/codegen/gemm_problem.h"
#include "compiler/codegen/generators.h"

namespace ingot::codegen {
namespace {

// A task this long is worth handing to a thread, and still short enough to balance the load.
constexpr int64_t kMultiplicationsPerTask = 1 << 20;

// Chooses the microkernel's rows, from 4 to 6, so that little is wasted on padding.
int usual_rows(const GemmProblem& problem) {
  int rows = static_cast<int>(std::min<int64_t>(6, problem.rows));
  const auto padded = [&](int count) { return divide_up(problem.rows, count) * count; };
  for (const int fewer : {5, 4}) {
    if (fewer < rows && padded(fewer) * 21 < padded(rows) * 20) rows = fewer;
  }
  return rows;
}

Candidate write(const GemmProblem& problem, int rows, int64_t multiplications) {
  const int width = problem.job.target().vector_bytes / 4;
  const auto columns = static_cast<int>(problem.weights_shape[3].value());
  const auto tiles = static_cast<int>(std::clamp<int64_t>(multiplications / (problem.steps * rows * columns), 1, 64));

  Source source = problem.with_pointers();
  source.constant("kWidth", width);
  source.constant("kVectors", columns / width);
  source.constant("kRows", rows);
  source.constant("kTilesPerTask", tiles);
  return source.finish("cpu/gemm.h", "Gemm<Config>::run(args, first, end)",
                       {.label = problem.label(strformat("simd {}x{}", rows, columns)),
                        .grid = {problem.tiles(rows * tiles, columns), 1, 1}});
}

}  // namespace

std::vector<Candidate> generate_gemm_cpu(const GemmProblem& problem, size_t most) {
  std::vector<Candidate> candidates;
  const auto add = [&](int rows, int64_t multiplications) {
    if (candidates.size() == most || (rows > problem.rows && !candidates.empty())) return;
    Candidate candidate = write(problem, rows, multiplications);
    if (std::ranges::count(candidates, candidate.source, &Candidate::source) == 0)
      candidates.push_back(std::move(candidate));
  };
  for (const int64_t task : {kMultiplicationsPerTask, kMultiplicationsPerTask / 8}) {
    for (const int rows : {usual_rows(problem), 4, 8, 6, 3, 12}) add(rows, task);
  }
  add(usual_rows(problem), kMultiplicationsPerTask * 8);
  return candidates;
}

}  // namespace ingot::codegen
