/* A library to preload, which makes one of a program's calls go wrong.
 *
 * FAULT_CALLS    the calls that count, by name
 * FAULT_AT       which of those goes wrong, from 1
 * FAULT_SIGNAL   the signal that comes just before it; without one, the call fails
 * FAULT_MARK     a folder that is made when that happens
 * FAULT_PAUSE    the microseconds that every write takes, as on a slow disk
 * FAULT_STALL    the offset from which a write never returns
 * FAULT_NO_LINKS 1 for a disk that has no links of either kind
 * FAULT_FULL     1 for a disk that reports no free space
 * FAULT_LINGER   the microseconds that the program's other threads live on after it exits */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static long setting(const char *name)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : 0;
}

static bool fails(const char *call)
{
    static atomic_long seen;
    const char *calls = getenv("FAULT_CALLS"), *mark = getenv("FAULT_MARK");
    if (!calls || !strstr(calls, call) || ++seen != setting("FAULT_AT"))
        return false;
    if (mark)
        mkdir(mark, 0777);
    int number = (int)setting("FAULT_SIGNAL");
    if (number)
        kill(getpid(), number);
    errno = strcmp(call, "pwrite") == 0 ? ENOSPC : EIO;
    return !number;
}

__attribute__((destructor)) static void linger(void)
{
    usleep((useconds_t)setting("FAULT_LINGER"));
}

#define UNLESS_IT_FAILS(call, ...)                                                                 \
    (fails(#call) ? -1 : ((__typeof__(call) *)dlsym(RTLD_NEXT, #call))(__VA_ARGS__))

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
 */
ssize_t pwrite(int descriptor, const void *bytes, size_t size, off_t offset)
{
    usleep((useconds_t)setting("FAULT_PAUSE"));
    while (setting("FAULT_STALL") && offset >= setting("FAULT_STALL"))
        pause();
    return UNLESS_IT_FAILS(pwrite, descriptor, bytes, size, offset);
}

int ftruncate(int descriptor, off_t size)
{
    return UNLESS_IT_FAILS(ftruncate, descriptor, size);
}

int fsync(int descriptor)
{
    return UNLESS_IT_FAILS(fsync, descriptor);
}

int rename(const char *from, const char *to)
{
    return UNLESS_IT_FAILS(rename, from, to);
}

int unlink(const char *path)
{
    return UNLESS_IT_FAILS(unlink, path);
}

int symlink(const char *target, const char *path)
{
    errno = EPERM;
    return setting("FAULT_NO_LINKS") ? -1 : UNLESS_IT_FAILS(symlink, target, path);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
    errno = EPERM;
    return setting("FAULT_NO_LINKS")
               ? -1
               : UNLESS_IT_FAILS(linkat, from_folder, from, to_folder, to, flags);
}

int rmdir(const char *path)
{
    return UNLESS_IT_FAILS(rmdir, path);
}

int statvfs(const char *restrict path, struct statvfs *restrict disk)
{
    int result = UNLESS_IT_FAILS(statvfs, path, disk);
    if (result == 0 && setting("FAULT_FULL"))
        disk->f_bavail = 0;
    return result;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
