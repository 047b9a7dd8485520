#include "scratch.h"

#include "base/machine.h"

#include <sys/resource.h>

static void write_in(const char *folder, const char *name, const char *text)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    assert_int_equal(g_mkdir_with_parents(folder, 0700), 0);
    scratch_write_text(path, text);
}

static void assert_limits(uint64_t processors, uint64_t memory)
{
    CgroupLimits limits = cgroup_limits("proc");
    assert_int_equal(limits.processors, processors);
    assert_int_equal(limits.memory, memory);
}

static void test_v2_takes_the_tightest_limit_of_all_ancestors(void **state G_GNUC_UNUSED)
{
    assert_limits(UINT64_MAX, UINT64_MAX);
    write_in("proc", "cgroup", "0::/pods/a:b/job\n");
    write_in("proc", "mountinfo",
             "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
             "30 25 0:26 / c\\040g rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    write_in("c g/pods/a:b/job", "cpu.max", "max 100000\n");
    write_in("c g/pods/a:b/job", "memory.max", "max\n");
    write_in("c g/pods/other", "memory.max", "5\n");
    assert_limits(UINT64_MAX, UINT64_MAX);
    write_in("c g/pods", "cpu.max", "250000 100000\n");
    write_in("c g/pods/a:b", "cpu.max", "800000 100000\n");
    write_in("c g/pods/a:b", "memory.max", "6000000000\n");
    assert_limits(3, 6000000000);
    write_in("c g/pods/a:b/job", "cpu.max", "10000 100000\n");
    write_in("c g/pods/a:b/job", "memory.high", "4000\n");
    assert_limits(1, 4000);
}

static void test_v2_in_a_namespace_has_its_limits_at_the_mount(void **state G_GNUC_UNUSED)
{
    write_in("proc", "cgroup", "0::/\n");
    write_in("proc", "mountinfo", "30 25 0:26 / cg ro - cgroup2 cgroup rw\n");
    write_in("cg", "cpu.max", "200000 100000\n");
    write_in("cg", "memory.max", "4096\n");
    assert_limits(2, 4096);
}

static void test_v1_follows_each_controller_below_its_mount(void **state G_GNUC_UNUSED)
{
    write_in("proc", "cgroup",
             "5:cpuset:/small\n4:memory:/slurm/job\n3:cpu,cpuacct:/docker/abc/inner\n0::/\n");
    write_in("proc", "mountinfo",
             "31 30 0:27 /docker/abc cpu ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
             "32 30 0:28 / memory ro - cgroup cgroup rw,memory\n");
    write_in("cpu", "cpu.cfs_quota_us", "-1\n");
    write_in("cpu", "cpu.cfs_period_us", "100000\n");
    write_in("cpu/inner", "cpu.cfs_quota_us", "200000\n");
    write_in("cpu/inner", "cpu.cfs_period_us", "50000\n");
    write_in("memory/slurm/job", "memory.limit_in_bytes", "9223372036854771712\n");
    write_in("memory/slurm", "memory.limit_in_bytes", "8192\n");
    write_in("memory/small", "memory.limit_in_bytes", "1\n");
    assert_limits(4, 8192);
}

static void test_memory_is_within_the_limit_of_address_space(void **state G_GNUC_UNUSED)
{
    uint64_t half = machine_memory() / 2;
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_AS, &before), 0);
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip(); /* the sanitizer has mapped terabytes */
#endif
    assert_int_equal(setrlimit(RLIMIT_AS, &(struct rlimit){half, before.rlim_max}), 0);
    uint64_t limited = machine_memory();
    assert_int_equal(setrlimit(RLIMIT_AS, &before), 0);
    assert_int_equal(limited, half);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_v2_takes_the_tightest_limit_of_all_ancestors),
        scratch_test(test_v2_in_a_namespace_has_its_limits_at_the_mount),
        scratch_test(test_v1_follows_each_controller_below_its_mount),
        cmocka_unit_test(test_memory_is_within_the_limit_of_address_space),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
