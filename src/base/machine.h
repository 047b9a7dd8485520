/* The processors, memory and open files that this process may use. */
#pragma once

#include <stdint.h>

/* The processors in the affinity mask, within the container's CPU quota. At least 1. */
unsigned machine_threads(void);

/* Bytes of physical memory, within the container's limit and the process's own (`ulimit -v` and
 * `-d`). It does not depend on what is free, so a choice made by it is the same on a rerun. */
uint64_t machine_memory(void);

/* The part of that which other programs leave, counting caches that the system can drop. */
uint64_t machine_free_memory(void);

/* Raises the soft limit of open files to the hard one, since a model keeps all its shards open. */
void machine_raise_file_limit(void);

/* UINT64_MAX where there is no limit. */
typedef struct {
    uint64_t processors; /* the CPU quota, rounded up */
    uint64_t memory;
} CgroupLimits;

/* The tightest limits on a process's cgroups and their ancestors, in cgroup v1 or v2. `process` is
 * its folder in /proc. */
CgroupLimits cgroup_limits(const char *process);
