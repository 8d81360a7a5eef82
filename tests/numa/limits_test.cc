#include "solver/numa/limits.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"

namespace numagrad {
namespace {

TEST(Cgroups, InVersion2TheTightestAncestorDecides) {
  const testing::TempDir root;
  root.Write("proc/self/cgroup", "0::/slurm/job:7/step\n");
  root.Write("proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw\n");
  root.Write("sys/fs/cgroup/slurm/cpu.max", "800000 100000\n");
  root.Write("sys/fs/cgroup/slurm/job:7/cpu.max", "250000 100000\n");
  root.Write("sys/fs/cgroup/slurm/job:7/step/cpu.max", "max 100000\n");
  root.Write("sys/fs/cgroup/slurm/memory.max", "8589934592\n");
  root.Write("sys/fs/cgroup/slurm/job:7/memory.max", "max\n");
  EXPECT_EQ(CgroupCpuQuota(root.path()), 2.5);
  EXPECT_EQ(CgroupMemoryLimit(root.path()), size_t{8} << 30);
}

TEST(Cgroups, InVersion1AContainerSeesOnlyItsOwnSubtree) {
  const testing::TempDir root;
  root.Write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/ab\n3:memory:/docker/ab\n0::/\n");
  root.Write("proc/self/mountinfo",
             "40 30 0:31 /other /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
             "41 30 0:32 /docker/ab /sys/fs/cgroup/cpu,cpuacct ro master:7 - cgroup cgroup rw,cpu,cpuacct\n"
             "42 30 0:33 /docker/ab /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1048576\n");
  EXPECT_EQ(CgroupCpuQuota(root.path()), 3);
  EXPECT_EQ(CgroupMemoryLimit(root.path()), 1 << 20);

  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(CgroupCpuQuota(root.path()), std::nullopt);
}

TEST(Cgroups, WithoutThemThereIsNoLimit) {
  const testing::TempDir root;
  EXPECT_EQ(CgroupCpuQuota(root.path()), std::nullopt);
  EXPECT_EQ(CgroupMemoryLimit(root.path()), std::nullopt);
}

}  // namespace
}  // namespace numagrad
