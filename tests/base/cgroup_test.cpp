#include "base/cgroup.h"

#include <gtest/gtest.h>

#include "base/file.h"

namespace ingot::test {
namespace {

class Cgroup : public testing::Test {
 protected:
  void belong_to(std::string_view lines) const { write_file(root_.path() / "proc/self/cgroup", lines); }
  void set(std::string_view file, std::string_view text) const {
    write_file(root_.path() / "sys/fs/cgroup" / file, text);
  }
  int64_t memory() const { return cgroup_memory_limit(root_.path()); }
  int64_t processors() const { return cgroup_processor_limit(root_.path()); }

  TemporaryFolder root_;
};

TEST_F(Cgroup, NoFilesMeanNoLimit) {
  EXPECT_EQ(memory(), INT64_MAX);
  EXPECT_EQ(processors(), INT64_MAX);
}

TEST_F(Cgroup, Version2TakesTheLeastLimitOnTheWayToTheGroup) {
  belong_to("0::/pods/a:b/worker\n");
  set("pods/memory.max", "9000\n");
  set("pods/a:b/memory.max", "5000\n");
  set("pods/a:b/worker/memory.max", "max\n");
  set("pods/other/memory.max", "1000\n");
  set("pods/cpu.max", "max 100000\n");
  set("pods/a:b/worker/cpu.max", "250000 100000\n");
  EXPECT_EQ(memory(), 5000);
  EXPECT_EQ(processors(), 3);
}

TEST_F(Cgroup, Version1HasAGroupForEachController) {
  belong_to("5:cpuset:/wrong\n4:memory:/job\n2:cpu,cpuacct:/batch\n0::/\n");
  set("memory/memory.limit_in_bytes", "9223372036854771712\n");
  set("memory/job/memory.limit_in_bytes", "7000\n");
  set("cpu/cpu.cfs_quota_us", "-1\n");
  set("cpu/cpu.cfs_period_us", "100000\n");
  set("cpu/batch/cpu.cfs_quota_us", "200000\n");
  set("cpu/batch/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(memory(), 7000);
  EXPECT_EQ(processors(), 2);
}

TEST_F(Cgroup, AContainerMayHaveItsOwnGroupMountedAsTheTopOne) {
  belong_to("4:memory:/docker/0123\n");
  set("memory/memory.limit_in_bytes", "3000\n");
  EXPECT_EQ(memory(), 3000);
}

}  // namespace
}  // namespace ingot::test
