#include "base/machine.h"

#include <glib.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* A file's text split at `separator`; no parts if it cannot be read. */
static char **read_parts(const char *folder, const char *name, const char *separator)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL))
        return g_new0(char *, 1);
    return g_strsplit(g_strstrip(text), separator, -1);
}

/* One of the numbers in a cgroup's file. A missing file, v2's "max" and v1's -1 give UINT64_MAX. */
static uint64_t read_limit(const char *cgroup, const char *name, unsigned position)
{
    g_auto(GStrv) words = read_parts(cgroup, name, " ");
    guint64 limit;
    if (position < g_strv_length(words) &&
        g_ascii_string_to_unsigned(words[position], 10, 1, INT64_MAX, &limit, NULL))
        return limit;
    return UINT64_MAX;
}

static void apply_quota(CgroupLimits *limits, uint64_t quota, uint64_t period)
{
    if (quota != UINT64_MAX && period != UINT64_MAX)
        limits->processors = MIN(limits->processors, (quota + period - 1) / period);
}

/* Applies the limits of each cgroup from the mount point down to `path`. */
static void apply_branch(CgroupLimits *limits, const char *mount_point, const char *path)
{
    static const char *const memory_files[] = {"memory.max", "memory.high",
                                               "memory.limit_in_bytes"};
    g_autoptr(GString) cgroup = g_string_new(mount_point);
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names;; name++) {
        apply_quota(limits, read_limit(cgroup->str, "cpu.max", 0),
                    read_limit(cgroup->str, "cpu.max", 1));
        apply_quota(limits, read_limit(cgroup->str, "cpu.cfs_quota_us", 0),
                    read_limit(cgroup->str, "cpu.cfs_period_us", 0));
        for (size_t i = 0; i < G_N_ELEMENTS(memory_files); i++) {
            uint64_t memory = read_limit(cgroup->str, memory_files[i], 0);
            limits->memory = MIN(limits->memory, memory);
        }
        /* ".." is how a cgroup outside the process's cgroup namespace is shown. */
        if (!*name || g_str_equal(*name, ".."))
            return;
        g_string_append_printf(cgroup, "/%s", *name);
    }
}

/* Whether a mount, by its type and options, shows the hierarchy that has these controllers. */
static bool mounts_hierarchy(const char *type, const char *options, const char *controllers)
{
    if (!*controllers)
        return g_str_equal(type, "cgroup2");
    g_autofree char *all = g_strconcat(",", options, ",", NULL);
    g_autofree char *wanted = g_strconcat(",", controllers, ",", NULL);
    return g_str_equal(type, "cgroup") && strstr(all, wanted);
}

CgroupLimits cgroup_limits(const char *process)
{
    /* The fields of a line of mountinfo (proc(5)), counted from its start or from its end. */
    enum { ROOT = 3, MOUNT_POINT = 4, MIN_FIELDS = 10, TYPE_FROM_END = 3 };
    CgroupLimits limits = {UINT64_MAX, UINT64_MAX};
    g_auto(GStrv) memberships = read_parts(process, "cgroup", "\n");
    g_auto(GStrv) mounts = read_parts(process, "mountinfo", "\n");
    for (char **mount = mounts; *mount; mount++) {
        g_auto(GStrv) fields = g_strsplit(*mount, " ", -1);
        unsigned count = g_strv_length(fields);
        if (count < MIN_FIELDS)
            continue;
        for (char **line = memberships; *line; line++) {
            g_auto(GStrv) member = g_strsplit(*line, ":", 3); /* id:controllers:path */
            if (g_strv_length(member) != 3 ||
                !mounts_hierarchy(fields[count - TYPE_FROM_END], fields[count - 1], member[1]))
                continue;
            /* A container may mount only its own part of the hierarchy. */
            g_autofree char *root = g_strcompress(fields[ROOT]);
            g_autofree char *mount_point = g_strcompress(fields[MOUNT_POINT]);
            bool below_root = g_str_has_prefix(member[2], root);
            apply_branch(&limits, mount_point, below_root ? member[2] + strlen(root) : "");
        }
    }
    return limits;
}

unsigned machine_threads(void)
{
    uint64_t processors = g_get_num_processors();
#ifdef __linux__
    /* GLib heeds the affinity mask only from 2.80 on. */
    cpu_set_t mask[8]; /* Linux allows 8,192 processors */
    if (sched_getaffinity(0, sizeof mask, mask) == 0)
        processors = (uint64_t)CPU_COUNT_S(sizeof mask, mask);
#endif
    uint64_t quota = cgroup_limits("/proc/self").processors;
    return (unsigned)MIN(processors, quota);
}

uint64_t machine_memory(void)
{
    static const int resources[] = {RLIMIT_AS, RLIMIT_DATA};
    uint64_t physical = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t allowed = cgroup_limits("/proc/self").memory;
    for (size_t i = 0; i < G_N_ELEMENTS(resources); i++) {
        struct rlimit limit;
        if (getrlimit(resources[i], &limit) == 0)
            allowed = MIN(allowed, limit.rlim_cur);
    }
    return MIN(physical, allowed);
}

/* An amount in /proc in bytes, from a line such as "MemAvailable: 1024 kB"; otherwise `absent`. */
static uint64_t read_kilobytes(const char *name, const char *label, uint64_t absent)
{
    g_auto(GStrv) around = read_parts("/proc", name, label);
    return g_strv_length(around) == 2 ? g_ascii_strtoull(around[1], NULL, 10) << 10 : absent;
}

uint64_t machine_free_memory(void)
{
    uint64_t allowed = machine_memory();
    uint64_t available = read_kilobytes("meminfo", "MemAvailable:", allowed);
    uint64_t held = read_kilobytes("self/status", "RssAnon:", 0);
    return MIN(allowed, available + held);
}

void machine_raise_file_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return;
#ifdef __APPLE__
    /* macOS reports no hard limit, and refuses a soft one above OPEN_MAX. */
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, OPEN_MAX));
#else
    limit.rlim_cur = limit.rlim_max;
#endif
    /* If this fails, a model with too many shards is refused when it is opened. */
    setrlimit(RLIMIT_NOFILE, &limit);
}
