#include "job/output/staging.h"

#include "base/input.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* The first file in and the last out, so a folder that has others without it is not ours. */
#define JOURNAL "quantplan.journal"
#define EARLIER "earlier"

/* The journal has room for a record for each tensor of the largest model, several times over. */
enum { MAX_JOURNAL_BYTES = 128 << 20, LOCK_TRIES = 8, STAT_BLOCK_BYTES = 512 };

static bool refuse_busy(const char *output, GError **error)
{
    return status_fail(
        error, "%s: another quantplan is writing it; wait for that one, or name another output",
        output);
}

static bool is_ours(const char *path, const char *journal)
{
    if (g_file_test(path, G_FILE_TEST_IS_SYMLINK))
        return false;
    g_autoptr(GDir) entries = g_dir_open(path, 0, NULL);
    return entries && (!g_dir_read_name(entries) || g_file_test(journal, G_FILE_TEST_EXISTS));
}

/* The lock counts only on the file that has the name, which a run removes as it ends. */
static bool still_has_name(const Spill *file)
{
    struct stat held, named;
    return fstat(file->descriptor, &held) == 0 && stat(file->path, &named) == 0 &&
           held.st_ino == named.st_ino;
}

/* Tries again where a run that is ending removes the folder or the journal in between. */
static bool lock(StagingDir *staging, const char *output, GPtrArray *warnings, GError **error)
{
    Spill *file = &staging->file;
    for (int i = 0; i < LOCK_TRIES; i++) {
        if (mkdir(staging->path, 0777) != 0 && errno != EEXIST)
            return status_errno(error, "%s: cannot create %s", output, staging->path);
        if (!is_ours(staging->path, file->path))
            return status_fail(error,
                               "%s: is in the way of %s, and is not quantplan's unfinished work; "
                               "move it, or name another output",
                               staging->path, output);
        file->descriptor = open(file->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (file->descriptor < 0 && errno == ENOENT)
            continue;
        if (file->descriptor < 0) {
            status_errno(error, "%s: cannot create %s", output, file->path);
            rmdir(staging->path);
            return false;
        }
        int failure = flock(file->descriptor, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
        if (failure && failure != EWOULDBLOCK)
            warnings_add(warnings, "cannot-lock",
                         "%s: cannot be locked (%s), so start no second run on it", output,
                         g_strerror(failure));
        if (failure != EWOULDBLOCK && still_has_name(file))
            return true;
        close(file->descriptor);
        file->descriptor = -1;
        if (failure == EWOULDBLOCK)
            break;
    }
    return refuse_busy(output, error);
}

static bool read_journal(StagingDir *staging, GError **error)
{
    struct stat file;
    if (fstat(staging->file.descriptor, &file) != 0)
        return status_errno(error, "%s: cannot read", staging->file.path);
    size_t size = MIN((size_t)file.st_size, MAX_JOURNAL_BYTES);
    g_autofree void *bytes = g_malloc(size);
    if (!spill_read(&staging->file, 0, bytes, size, error))
        return false;
    staging->journal = journal_parse(bytes, size);
    staging->found = g_bytes_new_take(g_steal_pointer(&bytes), staging->journal.bytes);
    /* What follows a torn record must not come back to life behind a new one. A journal
     * with no valid record may be another release's, and stays until staging_restart. */
    return staging->journal.bytes == 0 ||
           ftruncate(staging->file.descriptor, (off_t)staging->journal.bytes) == 0 ||
           status_errno(error, "%s: cannot write", staging->file.path);
}

StagingDir *staging_open(const char *path, const char *output, GPtrArray *warnings, GError **error)
{
    StagingDir *staging = g_new(StagingDir, 1);
    *staging = (StagingDir){.path = g_strdup(path),
                            .file = {-1, g_build_filename(path, JOURNAL, NULL), "the journal"}};
    bool locked = lock(staging, output, warnings, error);
    if (locked && read_journal(staging, error))
        return staging;
    staging_close(staging, !locked || staging_bytes(path) > 0);
    return NULL;
}

/* The paths of all but the journal, with or without what has been set aside. */
static GPtrArray *list_work(const StagingDir *staging, bool with_earlier)
{
    GPtrArray *paths = path_list(staging->path);
    for (guint i = paths->len; i-- > 0;)
        if (g_str_has_suffix(paths->pdata[i], "/" JOURNAL) ||
            (!with_earlier && g_str_has_suffix(paths->pdata[i], "/" EARLIER)))
            g_ptr_array_remove_index_fast(paths, i);
    return paths;
}

static void remove_work(const StagingDir *staging, bool with_earlier)
{
    g_autoptr(GPtrArray) paths = list_work(staging, with_earlier);
    for (guint i = 0; i < paths->len; i++)
        path_remove_tree(paths->pdata[i]);
}

void staging_close(StagingDir *staging, bool stays)
{
    if (!stays) {
        remove_work(staging, true);
        unlink(staging->file.path);
    }
    /* Before the folder goes, since NFS keeps an open file under another name. */
    spill_close(&staging->file);
    if (!stays)
        rmdir(staging->path);
    journal_clear(&staging->journal);
    g_bytes_unref(staging->found);
    g_free(staging->path);
    g_free(staging);
}

bool staging_check_idle(const char *path, const char *output, GError **error)
{
    g_autofree char *journal = g_build_filename(path, JOURNAL, NULL);
    int descriptor = open(journal, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return true;
    bool held = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(descriptor);
    return !held || refuse_busy(output, error);
}

/* NOLINTNEXTLINE(misc-no-recursion): a staging folder is a few levels deep, and no link is
 * followed. */
uint64_t staging_bytes(const char *path)
{
    g_autoptr(GPtrArray) paths = path_list(path);
    uint64_t bytes = 0;
    for (guint i = 0; i < paths->len; i++) {
        struct stat file;
        if (lstat(paths->pdata[i], &file) != 0)
            continue;
        bytes += S_ISDIR(file.st_mode) ? staging_bytes(paths->pdata[i])
                                       : (uint64_t)file.st_blocks * STAT_BLOCK_BYTES;
    }
    return bytes;
}

Journal staging_peek(const char *path)
{
    g_autofree char *file = g_build_filename(path, JOURNAL, NULL);
    g_autoptr(GBytes) bytes = input_read_all(file, MAX_JOURNAL_BYTES, NULL);
    return bytes ? journal_parse(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes))
                 : journal_parse(NULL, 0);
}

static bool move_all(const GPtrArray *paths, const char *folder, GError **error)
{
    for (guint i = 0; i < paths->len; i++) {
        g_autofree char *name = g_path_get_basename(paths->pdata[i]);
        g_autofree char *moved = g_build_filename(folder, name, NULL);
        if (rename(paths->pdata[i], moved) != 0)
            return status_errno(error, "%s: cannot create", moved);
    }
    return true;
}

/* A journal goes before the files that it describes, so that it never describes another run's. */
static bool empty_journal(StagingDir *staging, GError **error)
{
    bool had_records = staging->journal.bytes > 0;
    journal_clear(&staging->journal);
    staging->journal = journal_parse(NULL, 0);
    if (ftruncate(staging->file.descriptor, 0) != 0)
        return status_errno(error, "%s: cannot write", staging->file.path);
    return !had_records || spill_sync(&staging->file, error);
}

bool staging_restart(StagingDir *staging, GError **error)
{
    g_autofree char *earlier = g_build_filename(staging->path, EARLIER, NULL);
    path_remove_tree(earlier);
    g_autoptr(GPtrArray) work = list_work(staging, false);
    if (work->len == 0)
        return empty_journal(staging, error);
    if (mkdir(earlier, 0777) != 0)
        return status_errno(error, "%s: cannot create", earlier);
    if (!empty_journal(staging, error))
        return false;
    staging->set_aside = true;
    return move_all(work, earlier, error) && path_sync_folder(staging->path, error);
}

void staging_undo(StagingDir *staging)
{
    size_t size;
    const void *records = g_bytes_get_data(staging->found, &size);
    if (staging->set_aside) {
        g_autofree char *earlier = g_build_filename(staging->path, EARLIER, NULL);
        g_autoptr(GPtrArray) work = path_list(earlier);
        if (!empty_journal(staging, NULL))
            return;
        remove_work(staging, false);
        if (!move_all(work, staging->path, NULL) || !path_sync_folder(staging->path, NULL))
            return;
        rmdir(earlier);
    }
    if (ftruncate(staging->file.descriptor, (off_t)size) == 0)
        spill_write(&staging->file, 0, records, size, NULL);
}

void staging_drop_earlier(StagingDir *staging)
{
    g_autofree char *earlier = g_build_filename(staging->path, EARLIER, NULL);
    path_remove_tree(earlier);
    g_clear_pointer(&staging->found, g_bytes_unref);
}

bool staging_append(StagingDir *staging, const GByteArray *records, GError **error)
{
    if (!spill_write(&staging->file, staging->journal.bytes, records->data, records->len, error))
        return false;
    staging->journal.bytes += records->len;
    return spill_sync(&staging->file, error);
}
