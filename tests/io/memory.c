#include <criterion/criterion.h>

#include "io/memory.h"
#include "tests/support/folder.h"

TestSuite(memory, .init = folder_create, .fini = folder_remove);

static u64 available(void)
{
    folder_write("proc/meminfo",
                 S("MemTotal:  9000 kB\nMemFree:  10 kB\nMemAvailable:  8000 kB\n"));
    return os_available_memory_bytes_under(folder_path(""));
}

Test(memory, is_the_machines_without_a_limit)
{
    folder_write("proc/self/cgroup", S("0::/user\n"));
    folder_write("sys/fs/cgroup/user/memory.max", S("max\n"));
    cr_expect_eq(available(), 8000 * 1024);
}

Test(memory, takes_the_tightest_v2_ancestor_and_counts_cache_but_not_tmpfs_as_free)
{
    folder_write("proc/self/cgroup", S("0::/slice/job\n"));
    folder_write("sys/fs/cgroup/slice/job/memory.max", S("900000\n"));
    folder_write("sys/fs/cgroup/slice/memory.max", S("500000\n"));
    folder_write("sys/fs/cgroup/slice/memory.current", S("400000\n"));
    folder_write("sys/fs/cgroup/slice/memory.stat",
                 S("file 300000\nshmem 50000\ninactive_file 200000\nactive_file 50000\n"));
    cr_expect_eq(available(), 350000);
}

Test(memory, finds_a_v1_containers_group_at_the_mount)
{
    folder_write("proc/self/cgroup", S("5:cpu:/docker/ab\n4:memory:/docker/ab\n"));
    folder_write("sys/fs/cgroup/memory/memory.limit_in_bytes", S("70000\n"));
    folder_write("sys/fs/cgroup/memory/memory.usage_in_bytes", S("30000\n"));
    folder_write("sys/fs/cgroup/memory/memory.stat",
                 S("inactive_file 1\ntotal_inactive_file 4000\ntotal_active_file 1000\n"));
    cr_expect_eq(available(), 45000);
}
