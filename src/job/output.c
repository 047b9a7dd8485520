#include "job/output.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { WRITE_BACK_BYTES = 64 << 20 };

struct Output {
    char *path;
    char *target;    /* where the path leads */
    char *temporary; /* NULL once it has been renamed */
    int descriptor;
    bool replace;
    _Atomic uint64_t written;
};

static bool check_name(const char *path, bool replace, GError **error)
{
    struct stat existing;
    if (g_str_has_suffix(path, "/") || g_file_test(path, G_FILE_TEST_IS_DIR))
        return status_fail(error, "%s: is a folder; name a file in it", path);
    /* A link to nowhere exists too. */
    if (stat(path, &existing) != 0 && (errno != ENOENT || lstat(path, &existing) != 0))
        return errno == ENOENT || errno == ENOTDIR || status_errno(error, "%s: cannot write", path);
    if (!S_ISREG(existing.st_mode) && !S_ISLNK(existing.st_mode))
        return status_fail(error, "%s: is a pipe or device; name a regular file", path);
    return replace ||
           status_fail(error, "%s: already exists; add --force to replace it, or name another file",
                       path);
}

/* A link stays, and the file that it leads to is replaced, on its own disk. */
static char *follow_link(const char *path)
{
    char *target = g_file_test(path, G_FILE_TEST_IS_SYMLINK) ? realpath(path, NULL) : NULL;
    return target ? target : g_strdup(path);
}

bool output_check(const char *path, uint64_t size, bool replace, uint64_t *free_bytes,
                  GError **error)
{
    if (!check_name(path, replace, error))
        return false;
    g_autofree char *target = follow_link(path);
    g_autofree char *folder = g_path_get_dirname(target);
    return output_check_room(path, folder, size, free_bytes, error);
}

bool output_check_room(const char *path, const char *folder, uint64_t size, uint64_t *free_bytes,
                       GError **error)
{
    if (!g_file_test(folder, G_FILE_TEST_IS_DIR))
        return status_fail(error,
                           "%s: the folder %s does not exist; create it first, or add --parents",
                           path, folder);
    struct statvfs disk;
    if (access(folder, W_OK) != 0 || statvfs(folder, &disk) != 0)
        return status_errno(error, "%s: cannot write in the folder %s", path, folder);

    uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (free_bytes)
        *free_bytes = available;
    /* Some network file systems report no size at all. */
    return size <= available || disk.f_blocks == 0 ||
           status_fail(error,
                       "%s: needs %s, but the disk has %s free; make space or write elsewhere",
                       path, text_bytes(size).text, text_bytes(available).text);
}

Output *output_open(const char *path, uint64_t size, bool replace, GError **error)
{
    if (!output_check(path, size, replace, NULL, error))
        return NULL;
    g_autofree char *target = follow_link(path);
    g_autofree char *folder = g_path_get_dirname(target);
    g_autofree char *temporary = g_build_filename(folder, "quantplan-XXXXXX.partial", NULL);
    g_autoptr(Output) output = g_new0(Output, 1);
    output->path = g_strdup(path);
    output->target = g_steal_pointer(&target);
    output->replace = replace;
    output->descriptor = g_mkstemp_full(temporary, O_RDWR | O_CLOEXEC, 0666);
    if (output->descriptor >= 0)
        output->temporary = g_steal_pointer(&temporary);
    if (output->descriptor < 0 || ftruncate(output->descriptor, (off_t)size) != 0) {
        status_errno(error, "%s: cannot create", path);
        return NULL;
    }
    return g_steal_pointer(&output);
}

bool output_write(Output *output, uint64_t offset, const void *bytes, size_t size, GError **error)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(output->descriptor, (const char *)bytes + done, size - done,
                             (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return status_errno(error, "%s: cannot write", output->path);
        done += put > 0 ? (size_t)put : 0;
    }
#ifdef HAVE_SYNC_FILE_RANGE
    /* A hint that lets the disk work during the encoding, and leaves little for the last sync. */
    if ((output->written += size) % WRITE_BACK_BYTES < size)
        sync_file_range(output->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
    return true;
}

bool output_commit(Output *output, GError **error)
{
    if (fsync(output->descriptor) != 0)
        return status_errno(error, "%s: cannot write", output->path);
    /* Again, since a file may have appeared during a long run. */
    if (!check_name(output->path, output->replace, error))
        return false;
    /* Some file systems have no permissions to copy, so a failure to is no error. */
    struct stat replaced;
    if (stat(output->target, &replaced) == 0)
        fchmod(output->descriptor, replaced.st_mode & ACCESSPERMS);
    if (rename(output->temporary, output->target) != 0)
        return status_errno(error, "%s: cannot create", output->path);
    g_clear_pointer(&output->temporary, g_free);
    return true;
}

bool output_store(const char *path, const void *bytes, size_t size, bool replace, GError **error)
{
    g_autoptr(Output) output = output_open(path, size, replace, error);
    return output && output_write(output, 0, bytes, size, error) && output_commit(output, error);
}

void output_free(Output *output)
{
    if (!output)
        return;
    if (output->descriptor >= 0)
        close(output->descriptor);
    if (output->temporary)
        unlink(output->temporary);
    g_free(output->temporary);
    g_free(output->target);
    g_free(output->path);
    g_free(output);
}
