#include "calib/checkpoint.h"

#include "base/checksum.h"
#include "base/path.h"

#include <stdio.h>
#include <unistd.h>

/* A file has the length of a note, the note, the streams and a checksum. The note has the work
 * that is left, the warnings and the state. */
#define NOTE_TYPE "(taayv)"
#define SUFFIX ".bookmark"
#define DRAFT_SUFFIX ".draft"

/* So that they take about a fortieth of the time. */
enum { WORK_FOR_EACH_SAVING = 40 };

bool bookmarks_exist(const char *folder)
{
    return bookmarks_saved_at(folder) != 0;
}

int64_t bookmarks_saved_at(const char *folder)
{
    g_autoptr(GPtrArray) paths = path_list(folder);
    int64_t latest = 0;
    for (guint i = 0; i < paths->len; i++) {
        struct stat file;
        if (!g_str_has_suffix(paths->pdata[i], SUFFIX) || stat(paths->pdata[i], &file) != 0)
            continue;
        FileStamp stamp = path_stamp_written(&file);
        latest = MAX(latest, MAX(stamp.seconds * G_USEC_PER_SEC + stamp.nanoseconds / 1000, 1));
    }
    return latest;
}

bool bookmarks_are_intact(const char *folder)
{
    g_autoptr(GPtrArray) paths = path_list(folder);
    for (guint i = 0; i < paths->len; i++) {
        const char *path = paths->pdata[i];
        if (g_str_has_suffix(path, DRAFT_SUFFIX) || g_str_has_suffix(path, CHECKSUM_LOG_SUFFIX))
            continue;
        if (g_str_has_suffix(path, SUFFIX) ? !checksum_file_is_intact(path)
                                           : !checksum_log_is_intact(path))
            return false;
    }
    return true;
}

char *bookmarks_file(const Calibration *calibration, const char *name, bool *found)
{
    const char *folder = calibration->bookmarks;
    char *path = folder ? g_build_filename(folder, name, NULL) : NULL;
    *found = path && g_file_test(path, G_FILE_TEST_EXISTS);
    /* A failure shows when the file is made. */
    if (folder)
        mkdir(folder, 0777);
    return path;
}

static char *path_of(const Bookmark *bookmark, bool *found)
{
    return bookmarks_file(bookmark->calibration, text_short("%s" SUFFIX, bookmark->name).text,
                          found);
}

bool bookmark_exists(const Bookmark *bookmark)
{
    bool found;
    g_free(path_of(bookmark, &found));
    return found;
}

bool bookmark_refuse(const Bookmark *bookmark, GError **error)
{
    path_remove_tree(bookmark->calibration->bookmarks);
    status_set(error, STATUS_STALE,
               "%s: the unfinished calibration is corrupt; run again, to start afresh",
               bookmark->calibration->bookmarks);
    return false;
}

enum { SETS = 2 * BOOKMARK_MOST_STREAMS };

/* Each of the streams, then the keys that they carry; or NULL. Blocks' own inputs never change. */
static Streams *set_at(const Bookmark *bookmark, size_t set)
{
    Streams *streams = bookmark->streams[set / 2];
    return streams && set % 2 ? streams->keys : streams;
}

static uint64_t streams_bytes(const Bookmark *bookmark)
{
    uint64_t bytes = 0;
    for (size_t set = 0; set < SETS; set++) {
        const Streams *streams = set_at(bookmark, set);
        bytes += streams ? streams->count * streams_sequence_bytes(streams) : 0;
    }
    return bytes;
}

/* Into `output` if there is one, and else from `input`. */
static bool move_streams(const Bookmark *bookmark, const Input *input, const Spill *output,
                         uint64_t offset, GError **error)
{
    for (size_t set = 0; set < SETS; set++) {
        Streams *streams = set_at(bookmark, set);
        size_t size = streams ? streams_sequence_bytes(streams) : 0;
        g_autofree float *values = g_malloc(size);
        for (size_t i = 0; streams && i < streams->count; i++, offset += size)
            if (output ? !streams_read(streams, i, 1, values, error) ||
                             !spill_write(output, offset, values, size, error)
                       : !input_read(input, offset, values, size, error) ||
                             !streams_write(streams, i, 1, values, error))
                return false;
    }
    return true;
}

static GVariant *read_note(const Bookmark *bookmark, const Input *input, GError **error)
{
    uint64_t size, others = sizeof size + streams_bytes(bookmark) + sizeof(Digest);
    if (input->size < others || !input_read(input, 0, &size, sizeof size, NULL) ||
        size != input->size - others) {
        bookmark_refuse(bookmark, error);
        return NULL;
    }
    g_autofree void *bytes = g_malloc(size);
    if (!input_read(input, sizeof size, bytes, size, error) ||
        !move_streams(bookmark, input, NULL, sizeof size + size, error))
        return NULL;
    g_autoptr(GBytes) note = g_bytes_new_take(g_steal_pointer(&bytes), size);
    return g_variant_ref_sink(g_variant_new_from_bytes(G_VARIANT_TYPE(NOTE_TYPE), note, FALSE));
}

GVariant *bookmark_load(Bookmark *bookmark, const char *type, GError **error)
{
    g_autofree char *path = path_of(bookmark, &(bool){false});
    g_autoptr(Input) input = input_open(path, error);
    g_autoptr(GVariant) note = input ? read_note(bookmark, input, error) : NULL;
    if (!note)
        return NULL;
    guint64 left;
    g_auto(GStrv) warnings = NULL;
    g_autoptr(GVariant) state = NULL;
    g_variant_get(note, "(t^aayv)", &left, &warnings, &state);
    if (!g_variant_is_of_type(state, G_VARIANT_TYPE(type))) {
        bookmark_refuse(bookmark, error);
        return NULL;
    }
    for (GStrv warning = warnings; bookmark->warnings && *warning; warning++)
        warnings_add(bookmark->warnings, "%s", *warning);
    Progress *progress = bookmark->calibration->runtime.progress;
    progress->total = progress->done + left;
    return g_steal_pointer(&state);
}

bool bookmark_is_due(const Bookmark *bookmark)
{
    return bookmark->calibration->bookmarks && g_get_monotonic_time() >= bookmark->due;
}

static GVariant *make_note(const Bookmark *bookmark, GVariant *state)
{
    const Progress *progress = bookmark->calibration->runtime.progress;
    uint64_t done = progress->done, total = progress->total;
    const GPtrArray *warnings = bookmark->warnings;
    guint count = warnings ? warnings->len - bookmark->first_warning : 0;
    GVariant *texts = g_variant_new_bytestring_array(
        count ? (const char *const *)warnings->pdata + bookmark->first_warning : NULL, count);
    return g_variant_ref_sink(g_variant_new("(t@aayv)", total - MIN(done, total), texts, state));
}

static bool write_file(const Bookmark *bookmark, GVariant *note, const char *path, GError **error)
{
    uint64_t size = g_variant_get_size(note);
    Spill file = {-1, NULL, "calibration's place"};
    uint64_t contents = sizeof size + size + streams_bytes(bookmark);
    int failure = spill_open(&file, path, contents + sizeof(Digest));
    if (failure)
        return status_fail(error, "%s: cannot create: %s", path, g_strerror(failure));
    bool done = spill_write(&file, 0, &size, sizeof size, error) &&
                spill_write(&file, sizeof size, g_variant_get_data(note), size, error) &&
                move_streams(bookmark, NULL, &file, sizeof size + size, error) &&
                checksum_append(&file, contents, error) && spill_sync(&file, error);
    spill_close(&file);
    return done;
}

bool bookmark_save(Bookmark *bookmark, GVariant *state, GError **error)
{
    gint64 started = g_get_monotonic_time();
    g_autoptr(GVariant) note = make_note(bookmark, state);
    g_autofree char *path = path_of(bookmark, &(bool){false});
    if (!path)
        return true;
    g_autofree char *draft = g_strconcat(path, DRAFT_SUFFIX, NULL);
    if (!write_file(bookmark, note, draft, error) ||
        (rename(draft, path) != 0 && !status_errno(error, "%s: cannot create", path))) {
        unlink(draft);
        return false;
    }
    gint64 now = g_get_monotonic_time();
    bookmark->due = now + WORK_FOR_EACH_SAVING * (now - started);
    return true;
}

GVariant *bookmark_floats(const float *values, size_t count)
{
    return g_variant_new_fixed_array(G_VARIANT_TYPE_BYTE, values, count * sizeof *values, 1);
}

const void *bookmark_get_floats(GVariant *floats, size_t count)
{
    return g_variant_get_size(floats) == count * sizeof(float) ? g_variant_get_data(floats) : NULL;
}
