#include "base/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* Returns 0 or an errno. Where space cannot be set aside, a full disk fails a later write. */
static int reserve(int descriptor, uint64_t size)
{
#ifdef HAVE_POSIX_FALLOCATE
    return posix_fallocate(descriptor, 0, (off_t)size);
#else
    return ftruncate(descriptor, (off_t)size) == 0 ? 0 : errno;
#endif
}

int spill_create(Spill *spill, const char *folder, const char *kind, uint64_t size, bool named)
{
    g_autofree char *name = g_strconcat("quantplan-", kind, "-XXXXXX", NULL);
    spill->path = g_build_filename(folder, name, NULL);
    spill->descriptor = g_mkstemp_full(spill->path, O_RDWR | O_CLOEXEC, 0600);
    int failure = errno;
    if (spill->descriptor >= 0) {
        if (!named)
            unlink(spill->path);
        failure = reserve(spill->descriptor, size);
        if (named && failure)
            unlink(spill->path);
    }
    if (failure)
        spill_close(spill);
    return failure;
}

int spill_open(Spill *spill, const char *path, uint64_t size)
{
    spill->path = g_strdup(path);
    spill->descriptor = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    int failure =
        spill->descriptor < 0 || ftruncate(spill->descriptor, (off_t)size) != 0 ? errno : 0;
    if (failure)
        spill_close(spill);
    return failure;
}

void spill_close(Spill *spill)
{
    if (spill->descriptor >= 0)
        close(spill->descriptor);
    spill->descriptor = -1;
    g_clear_pointer(&spill->path, g_free);
}

static bool move(const Spill *spill, uint64_t offset, char *bytes, size_t size, bool writing,
                 GError **error)
{
    for (size_t done = 0; done < size;) {
        off_t at = (off_t)(offset + done);
        ssize_t moved = writing ? pwrite(spill->descriptor, bytes + done, size - done, at)
                                : pread(spill->descriptor, bytes + done, size - done, at);
        if (moved == 0)
            return status_fail(error, "%s: was cut short while in use; run again", spill->path);
        if (moved < 0 && errno != EINTR)
            return status_errno(error, "%s: cannot %s %s", spill->path, writing ? "write" : "read",
                                spill->contents);
        done += (size_t)MAX(moved, 0);
    }
    return true;
}

bool spill_read(const Spill *spill, uint64_t offset, void *bytes, size_t size, GError **error)
{
    return move(spill, offset, bytes, size, false, error);
}

bool spill_write(const Spill *spill, uint64_t offset, const void *bytes, size_t size,
                 GError **error)
{
    return move(spill, offset, (char *)bytes, size, true, error);
}

bool spill_sync(const Spill *spill, GError **error)
{
    return fsync(spill->descriptor) == 0 ||
           status_errno(error, "%s: cannot write %s", spill->path, spill->contents);
}
