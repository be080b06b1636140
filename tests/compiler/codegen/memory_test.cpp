// Edges, the arena and their verifier, on functions that are written by hand and never run.
#include <algorithm>
#include <random>

#include "compiler/codegen/arena.h"
#include "compiler/codegen/branches.h"
#include "compiler/codegen/verify_memory.h"
#include "support/errors.h"

namespace ingot::codegen {
namespace {

struct Work {
  std::vector<int> reads;
  std::vector<int> writes;
};

// A chain of launches over buffers of 1024 bytes, none of which share memory.
Function function_of(int buffers, const std::vector<Work>& works) {
  Function function{.arena_size = int64_t{1024} * buffers};
  for (int64_t i = 0; i < buffers; ++i) function.buffers.push_back({Space::arena, 1024 * i, 1024});
  for (const Work& work : works) {
    Launch& launch = function.launches.emplace_back(Launch{.label = "work", .workload = Workload{}});
    for (const int buffer : work.reads) launch.arguments.emplace_back(PointerArgument{buffer, Access::read});
    for (const int buffer : work.writes) launch.arguments.emplace_back(PointerArgument{buffer, Access::write});
  }
  chain(function.launches);
  return function;
}

// One source, two branches of two launches each, and a join.
Function diamond() {
  return function_of(6, {{{}, {0}}, {{0}, {1}}, {{1}, {2}}, {{0}, {3}}, {{3}, {4}}, {{0, 2, 4}, {5}}});
}

std::vector<std::vector<int>> edges_of(const Function& function) {
  std::vector<std::vector<int>> edges;
  for (const Launch& launch : function.launches) edges.push_back(launch.after);
  return edges;
}

TEST(Branches, KeepOnlyTheEdgesThatTheDataNeeds) {
  Function function = diamond();
  unchain(function);
  EXPECT_EQ(edges_of(function), (std::vector<std::vector<int>>{{}, {0}, {1}, {0}, {3}, {4, 2}}));
  EXPECT_EQ(critical_path(function), 4);
}

TEST(Branches, WritersOfDifferentPartsAreIndependent) {
  Function function = function_of(5, {{{}, {1}}, {{}, {2}}, {{}, {3}}, {{4}, {}}, {{0}, {}}});
  for (int part = 0; part < 3; ++part) function.buffers[1 + part].inside = Inside{0, 0, part, 1};
  function.buffers[4].inside = Inside{0, 0, 0, 2};
  unchain(function);
  EXPECT_EQ(edges_of(function), (std::vector<std::vector<int>>{{}, {}, {}, {1, 0}, {2, 1, 0}}));
}

TEST(Branches, NothingOverlapsAnExternalKernel) {
  Function function = function_of(5, {{{}, {0}}, {{}, {1}}, {{}, {2}}, {{}, {3}}, {{}, {4}}});
  function.launches[2].workload.reset();
  unchain(function);
  EXPECT_EQ(edges_of(function), (std::vector<std::vector<int>>{{}, {}, {1, 0}, {2}, {3}}));
}

TEST(Arena, AChainTakesTheRoomOfTwoTensors) {
  std::vector<Work> works{{{}, {0}}};
  for (int i = 0; i < 1000; ++i) works.push_back({{i}, {i + 1}});
  Function function = function_of(1001, works);
  place_in_arena(function);
  EXPECT_EQ(function.arena_size, 2048);

  // A launch at the end that needs nothing must not keep all of them alive.
  works.push_back({{}, {1001}});
  function = function_of(1002, works);
  unchain(function);
  place_in_arena(function);
  EXPECT_EQ(function.arena_size, 2048);
}

// The oracle is the full matrix of ancestors.
TEST(Arena, BuffersShareMemoryOnlyIfAllUsesOfOnePrecedeAllOfTheOther) {
  std::mt19937 random(1);
  const auto pick = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  constexpr int kLaunches = 40;
  int sharing = 0;
  for (int round = 0; round < 20; ++round) {
    std::vector<Work> works{{{}, {0}}};
    for (int i = 1; i < kLaunches; ++i)
      works.push_back({{pick(std::max(0, i - 4), i - 1), pick(std::max(0, i - 2), i - 1)}, {i}});
    Function function = function_of(kLaunches, works);
    for (Buffer& buffer : function.buffers) buffer.size = pick(1, 5000);
    unchain(function);
    place_in_arena(function);
    ASSERT_NO_THROW(verify_memory(function));

    std::vector<uint64_t> ancestors(kLaunches);
    std::vector<uint64_t> users(kLaunches);
    for (int i = 0; i < kLaunches; ++i) {
      for (const int earlier : function.launches[i].after) ancestors[i] |= ancestors[earlier] | uint64_t{1} << earlier;
      for (const int buffer : works[i].reads) users[buffer] |= uint64_t{1} << i;
      users[i] |= uint64_t{1} << i;
    }
    for (int later = 0; later < kLaunches; ++later) {
      const Buffer& b = function.buffers[later];
      ASSERT_EQ(b.offset % kBufferAlignment, 0);
      ASSERT_LE(b.offset + b.size, function.arena_size);
      for (const int read : works[later].reads) ASSERT_TRUE(ancestors[later] >> read & 1);
      for (int earlier = 0; earlier < later; ++earlier) {
        const Buffer& a = function.buffers[earlier];
        if (a.offset + a.size <= b.offset || b.offset + b.size <= a.offset) continue;
        ASSERT_EQ(users[earlier] & ~ancestors[later], 0);
        ++sharing;
      }
    }
  }
  EXPECT_GT(sharing, 100);
}

TEST(MemoryVerifier, CatchesALiveBufferThatIsOverwritten) {
  Function function = diamond();
  verify_memory(function);
  function.buffers[3].offset = function.buffers[2].offset + 768;
  EXPECT_ERROR(verify_memory(function), "launch 5 (work) reads buffer 2 after buffer 3 has overwritten it");
}

TEST(MemoryVerifier, CatchesReuseThatIsSafeOnlyInAChain) {
  Function function = diamond();
  function.buffers[3].offset = function.buffers[1].offset;
  verify_memory(function);
  unchain(function);
  EXPECT_ERROR(verify_memory(function), "launch 3 (work) uses buffer 3, which shares memory with buffer 1");
  place_in_arena(function);
  verify_memory(function);
}

TEST(MemoryVerifier, CatchesAMissingEdgeAndAMissingWrite) {
  Function function = diamond();
  function.launches[2].after = {0};
  EXPECT_ERROR(verify_memory(function), "launch 2 (work) may overlap with launch 1");
  function = function_of(3, {{{}, {1}}, {{0}, {}}});
  function.buffers[1].inside = Inside{0, 0, 0, 1};
  function.buffers[2].inside = Inside{0, 0, 1, 1};
  EXPECT_ERROR(verify_memory(function), "launch 1 (work) reads buffer 0 before it is written");
}

TEST(MemoryVerifier, CatchesWhatOnlyALoopsSecondIterationShows) {
  Function function = function_of(3, {{{}, {0}}, {{0}, {1}}, {{1}, {2}}});
  function.buffers[2].offset = 0;
  verify_memory(function);
  function.steps = {{step::Segment{0, 1}}, {step::Repeat{.body = {{step::Segment{1, 2}}}}}};
  EXPECT_ERROR(verify_memory(function), "launch 1 (work) reads buffer 0 after buffer 2 has overwritten it");
  place_in_arena(function);
  verify_memory(function);
}

}  // namespace
}  // namespace ingot::codegen
