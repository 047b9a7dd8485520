#include "job/output/atomic_file.h"

#include "base/spill.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

bool output_check_name(const char *path, bool replace, GError **error)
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

char *output_target(const char *path)
{
    char *target = g_file_test(path, G_FILE_TEST_IS_SYMLINK) ? realpath(path, NULL) : NULL;
    return target ? target : g_strdup(path);
}

bool output_check(const char *path, uint64_t size, bool replace, uint64_t *free_bytes,
                  GError **error)
{
    if (!output_check_name(path, replace, error))
        return false;
    g_autofree char *target = output_target(path);
    g_autofree char *folder = g_path_get_dirname(target);
    /* --parents is for a model's own output. */
    if (!g_file_test(folder, G_FILE_TEST_IS_DIR))
        return status_fail(error, "%s: the folder %s does not exist; create it first", path,
                           folder);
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

bool output_publish(const char *complete, const char *path, bool replace, GError **error)
{
    /* Again, since a file may have appeared during a long run. */
    if (!output_check_name(path, replace, error))
        return false;
    g_autofree char *target = output_target(path);
    /* Some file systems have no permissions to copy, so a failure to is no error. */
    struct stat replaced;
    if (stat(target, &replaced) == 0)
        chmod(complete, replaced.st_mode & ACCESSPERMS);
    return rename(complete, target) == 0 || status_errno(error, "%s: cannot create", path);
}

bool output_remove_earlier(const char *path, GError **error)
{
    return unlink(path) == 0 || errno == ENOENT ||
           status_errno(error, "%s: cannot remove this file of the earlier model", path);
}

bool output_store(const char *path, const void *bytes, size_t size, bool replace, GError **error)
{
    if (!output_check(path, size, replace, NULL, error))
        return false;
    g_autofree char *target = output_target(path);
    g_autofree char *folder = g_path_get_dirname(target);
    g_autofree char *temporary = g_build_filename(folder, "quantplan-XXXXXX.partial", NULL);
    int descriptor = g_mkstemp_full(temporary, O_RDWR | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return status_errno(error, "%s: cannot create", path);
    Spill file = {descriptor, g_strdup(path), "the file"};
    bool done = spill_write(&file, 0, bytes, size, error) && spill_sync(&file, error) &&
                output_publish(temporary, path, replace, error);
    spill_close(&file);
    if (!done)
        unlink(temporary);
    return done;
}
