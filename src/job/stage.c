#include "job/stage.h"

#include "base/input.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* It is the first file in and the last out, so a folder that has others without it is not ours. */
#define JOURNAL "quantplan.journal"

/* A record for each tensor of the largest model, several times over. */
enum { MOST_JOURNAL_BYTES = 128 << 20, LOCK_TRIES = 8, STAT_BLOCK_BYTES = 512 };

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

static bool lock(Stage *stage, const char *output, GPtrArray *warnings, GError **error)
{
    Spill *file = &stage->file;
    for (int i = 0; i < LOCK_TRIES; i++) {
        if (mkdir(stage->path, 0777) != 0 && errno != EEXIST)
            return status_errno(error, "%s: cannot create %s", output, stage->path);
        if (!is_ours(stage->path, file->path))
            return status_fail(error,
                               "%s: is in the way of %s, and is not quantplan's unfinished work; "
                               "move it, or name another output",
                               stage->path, output);
        file->descriptor = open(file->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (file->descriptor < 0 && errno == ENOENT)
            continue;
        if (file->descriptor < 0) {
            status_errno(error, "%s: cannot create %s", output, file->path);
            rmdir(stage->path);
            return false;
        }
        int failure = flock(file->descriptor, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
        if (failure && failure != EWOULDBLOCK)
            warnings_add(warnings, "%s: cannot be locked (%s), so start no second run on it",
                         output, g_strerror(failure));
        if (failure != EWOULDBLOCK && still_has_name(file))
            return true;
        close(file->descriptor);
        file->descriptor = -1;
        if (failure == EWOULDBLOCK)
            break;
    }
    return refuse_busy(output, error);
}

static bool read_journal(Stage *stage, GError **error)
{
    struct stat file;
    if (fstat(stage->file.descriptor, &file) != 0)
        return status_errno(error, "%s: cannot read", stage->file.path);
    size_t size = MIN((size_t)file.st_size, MOST_JOURNAL_BYTES);
    g_autofree void *bytes = g_malloc(size);
    if (!spill_read(&stage->file, 0, bytes, size, error))
        return false;
    stage->journal = journal_parse(bytes, size);
    /* What follows a torn record must not come back to life behind a new one. */
    return ftruncate(stage->file.descriptor, (off_t)stage->journal.bytes) == 0 ||
           status_errno(error, "%s: cannot write", stage->file.path);
}

Stage *stage_open(const char *path, const char *output, GPtrArray *warnings, GError **error)
{
    Stage *stage = g_new(Stage, 1);
    *stage = (Stage){.path = g_strdup(path),
                     .file = {-1, g_build_filename(path, JOURNAL, NULL), "the journal"}};
    bool locked = lock(stage, output, warnings, error);
    if (locked && read_journal(stage, error))
        return stage;
    stage_close(stage, !locked || stage_bytes(path) > 0);
    return NULL;
}

static void remove_work(const Stage *stage)
{
    g_autoptr(GPtrArray) paths = path_list(stage->path);
    for (guint i = 0; i < paths->len; i++)
        if (!g_str_has_suffix(paths->pdata[i], G_DIR_SEPARATOR_S JOURNAL))
            path_remove_tree(paths->pdata[i]);
}

void stage_close(Stage *stage, bool stays)
{
    if (!stays) {
        remove_work(stage);
        unlink(stage->file.path);
    }
    /* Before the folder goes, since NFS keeps an open file under another name. */
    spill_close(&stage->file);
    if (!stays)
        rmdir(stage->path);
    journal_clear(&stage->journal);
    g_free(stage->path);
    g_free(stage);
}

bool stage_check_idle(const char *path, const char *output, GError **error)
{
    g_autofree char *journal = g_build_filename(path, JOURNAL, NULL);
    int descriptor = open(journal, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return true;
    bool held = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(descriptor);
    return !held || refuse_busy(output, error);
}

uint64_t stage_bytes(const char *path)
{
    g_autoptr(GPtrArray) paths = path_list(path);
    uint64_t bytes = 0;
    for (guint i = 0; i < paths->len; i++) {
        struct stat file;
        if (lstat(paths->pdata[i], &file) == 0)
            bytes += (uint64_t)file.st_blocks * STAT_BLOCK_BYTES;
    }
    return bytes;
}

bool stage_is_sealed(const char *path)
{
    g_autofree char *file = g_build_filename(path, JOURNAL, NULL);
    g_autoptr(GBytes) bytes = input_read_all(file, MOST_JOURNAL_BYTES, NULL);
    if (!bytes)
        return false;
    Journal journal = journal_parse(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    bool sealed = journal.sealed;
    journal_clear(&journal);
    return sealed;
}

char *stage_file(const Stage *stage, const char *name)
{
    return g_build_filename(stage->path, name, NULL);
}

/* The old journal goes before what it describes, and that before a new one could seem to. */
bool stage_restart(Stage *stage, Digest source, Digest plan, GError **error)
{
    bool had_work = stage->journal.bytes > 0;
    journal_clear(&stage->journal);
    stage->journal = journal_parse(NULL, 0);
    if (ftruncate(stage->file.descriptor, 0) != 0)
        return status_errno(error, "%s: cannot write", stage->file.path);
    if (had_work && !spill_sync(&stage->file, error))
        return false;
    remove_work(stage);
    g_autoptr(GByteArray) records = g_byte_array_new();
    journal_put_start(records, source, plan);
    return (!had_work || path_sync_folder(stage->path, error)) &&
           stage_append(stage, records, error);
}

bool stage_append(Stage *stage, const GByteArray *records, GError **error)
{
    if (!spill_write(&stage->file, stage->journal.bytes, records->data, records->len, error))
        return false;
    stage->journal.bytes += records->len;
    return spill_sync(&stage->file, error);
}
