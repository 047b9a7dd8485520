#include "job/output/writer.h"

#include "base/path.h"
#include "calib/checkpoint.h"
#include "container/header.h"
#include "job/output/atomic_file.h"
#include "job/output/companions.h"
#include "job/output/folder.h"
#include "job/output/other_shards.h"
#include "job/output/path_checks.h"
#include "job/output/resume.h"
#include "job/output/reuse.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static const Shard *shard_at(const OutputWriter *writer, guint number)
{
    return &g_array_index(writer->output->layout->shards, Shard, number);
}

static int64_t time_worked(const OutputWriter *writer)
{
    return writer->worked + (writer->started ? g_get_monotonic_time() - writer->started : 0);
}

static void put_clock(GByteArray *records, const OutputWriter *writer)
{
    journal_put_clock(records, (WorkClock){time_worked(writer), g_get_real_time()});
}

/* Takes up what is intact of an earlier run of the same plan. */
static void inherit(OutputWriter *writer)
{
    const Job *job = writer->job;
    const Journal *journal = &writer->staging->journal;
    bool corrupt;
    size_t written = resume_find_written(writer->paths, writer->map, journal, &corrupt);
    if (corrupt)
        warnings_add(job->warnings, "corrupt-staged-weights",
                     "%s: its files have changed since the unfinished run, so the corrupt weights "
                     "are written again",
                     writer->output->path);
    if (corrupt && journal->sealed)
        return;
    if (written == writer->first && !calib_checkpoints_exist(writer->calibration))
        return;

    writer->inherited = true;
    writer->sealed = journal->sealed;
    writer->resumed = writer->recorded = written;
    writer->worked = resume_time_worked(writer->paths, journal);
    for (guint i = 0; writer->output->stats && i < journal->figures->len; i++) {
        const JournalStats *figures = &g_array_index(journal->figures, JournalStats, i);
        if (figures->tensor >= writer->output->layout->count)
            continue;
        writer->measured[figures->tensor] = true;
        writer->output->stats[figures->tensor] = figures->stats;
    }
}

static bool weigh_earlier_work(OutputWriter *writer, GError **error)
{
    const Job *job = writer->job;
    const OutputPaths *paths = writer->paths;
    const Journal *journal = &writer->staging->journal;
    writer->found_work = resume_has_work(paths, journal);
    g_autofree char *change =
        writer->found_work
            ? fingerprint_find_change(&writer->fingerprint, writer->output->layout->catalog->model,
                                      journal)
            : NULL;
    if (!paths_check_rivals(paths, error))
        return false;
    /* This comes before any other advice to add --force, which would discard the work too. */
    int64_t worked = resume_time_worked(paths, journal);
    bool may_resume = writer->found_work && !change;
    if (may_resume && !journal->sealed && !calib_checkpoints_are_intact(writer->calibration)) {
        /* A checkpoint that merely cannot be read, as after a chmod, may be of use again. */
        if (resume_is_costly(worked) && !job->replace)
            return status_fail(error,
                               "%s: holds %s of work, and a checkpoint in it is corrupt or cannot "
                               "be read; check its permissions, or add --force to discard it",
                               writer->calibration,
                               text_duration((double)worked / G_USEC_PER_SEC).text);
        warnings_add(job->warnings, "corrupt-checkpoint",
                     "%s: a checkpoint is corrupt, so calibration starts afresh",
                     writer->calibration);
        path_remove_tree(writer->calibration);
    }
    if (may_resume)
        inherit(writer);
    if (change && resume_is_costly(worked) && !job->replace)
        return status_fail(
            error,
            "%s: holds %s of work, since which %s; run the earlier command to resume "
            "it, or add --force to discard it",
            paths->staging, text_duration((double)worked / G_USEC_PER_SEC).text, change);
    /* Without its journal, nothing says how long the work took. */
    bool lacks_journal = !writer->found_work && calib_checkpoints_exist(writer->calibration);
    writer->found_work |= lacks_journal;
    if (lacks_journal && !job->replace)
        return status_fail(error,
                           "%s: holds unfinished work whose journal is corrupt or another "
                           "release's; finish it with that release, or add --force to discard it",
                           paths->staging);
    if (!job->replace && !writer->sealed && !paths_check_vacant(paths, error))
        return false;
    if (lacks_journal)
        warnings_add(job->warnings, "unreadable-journal",
                     "%s: its journal is corrupt or another release's, so this run starts afresh",
                     paths->staging);
    if (change)
        warnings_add(job->warnings, "plan-changed",
                     "%s: %s since the unfinished run, so this one starts afresh",
                     writer->output->path, change);
    return true;
}

static bool open_shard(OutputWriter *writer, guint shard, GError **error)
{
    const char *name = writer->paths->files->pdata[shard];
    g_autofree char *path = resume_staged_shard(writer->paths, shard);
    Spill *file = &writer->files[shard];
    /* A run whose calibration is all that it inherits may have laid its tensors out otherwise. */
    if (writer->inherited && writer->resumed == writer->first)
        unlink(path);
    int failure = spill_open(file, path, shard_at(writer, shard)->bytes);
    if (failure == EMFILE)
        return status_fail(error,
                           "%s: has more shards than this process may keep open; raise the limit "
                           "with `ulimit -n`, or write fewer",
                           writer->paths->path);
    if (failure)
        return status_fail(error, "%s: cannot create: %s", name, g_strerror(failure));
    /* Messages name the output. */
    g_free(file->path);
    file->path = g_strdup(name);
    GBytes *header = writer->map->headers->pdata[shard];
    writer->dirty[shard] = true;
    return spill_write(file, 0, g_bytes_get_data(header, NULL), g_bytes_get_size(header), error);
}

static bool open_staging(OutputWriter *writer, const Fingerprint *sibling, GError **error)
{
    const Job *job = writer->job;
    const OutputPaths *paths = writer->paths;
    if (!paths_check(paths, job->manifest, NULL, error))
        return false;
    writer->map = file_map_new(writer->output->layout);
    if (!fingerprint_take(&writer->fingerprint, writer->map, sibling, error) ||
        !paths_prepare(paths, error) ||
        !(writer->staging = staging_open(paths->staging, paths->path, job->warnings, error)))
        return false;
    writer->calibration = resume_calibration_folder(paths);
    return weigh_earlier_work(writer, error);
}

static bool has_new_bookmark(const OutputWriter *writer)
{
    return writer->started && calib_checkpoints_saved_at(writer->calibration) > writer->bookmarked;
}

void writer_close(OutputWriter *writer, bool stays)
{
    StagingDir *staging = writer->staging;
    if (staging && staging->found && writer->found_work && !has_new_bookmark(writer)) {
        if (writer->started)
            staging_undo(staging);
        stays = true;
    } else if (staging) {
        staging_drop_earlier(staging);
    }
    /* A bookmark's age misleads where the disk has a clock of its own, so a run that can says how
     * long it has worked. */
    if (stays && has_new_bookmark(writer) && !writer->unsound) {
        g_autoptr(GByteArray) records = g_byte_array_new();
        put_clock(records, writer);
        staging_append(writer->staging, records, NULL);
    }
    for (guint i = 0; i < writer->output->layout->shards->len; i++)
        spill_close(&writer->files[i]);
    if (staging)
        staging_close(staging, stays);
    paths_free(writer->paths);
    file_map_free(writer->map);
    g_free(writer->calibration);
    g_free(writer->measured);
    g_free(writer->files);
    g_free((void *)writer->dirty);
    g_free(writer);
}

OutputWriter *writer_open(const Job *job, const JobOutput *output, const Fingerprint *sibling,
                          GError **error)
{
    const Layout *layout = output->layout;
    OutputWriter *writer = g_new(OutputWriter, 1);
    *writer = (OutputWriter){job,
                             output,
                             paths_new(layout, output->path, job->part),
                             .measured = g_new0(bool, layout->count),
                             .files = g_new(Spill, layout->shards->len),
                             .dirty = g_new0(atomic_bool, layout->shards->len)};
    for (guint i = 0; i < layout->shards->len; i++)
        writer->files[i] = (Spill){-1, NULL, "the weights"};
    writer->first = shard_at(writer, writer->paths->first)->first;
    writer->end = shard_at(writer, writer->paths->end - 1)->end;
    writer->resumed = writer->recorded = writer->first;
    if (open_staging(writer, sibling, error))
        return writer;
    writer_close(writer, false);
    return NULL;
}

static bool add_companions(const OutputWriter *writer, GError **error)
{
    const OutputPaths *paths = writer->paths;
    g_autofree char *ready = resume_ready_folder(paths);
    path_remove_tree(ready);
    if (mkdir(ready, 0777) != 0)
        return status_errno(error, "%s: cannot create", ready);
    if (paths->first > 0)
        return true;
    g_autoptr(GPtrArray) names = companions_folder_names(paths);
    return folder_check_strays(paths->path, names, writer->job->replace, error) &&
           companions_write(writer->map, paths, ready, error);
}

bool writer_start(OutputWriter *writer, GError **error)
{
    const Job *job = writer->job;
    const OutputPaths *paths = writer->paths;
    if (writer->sealed)
        return true;
    /* Beside a search, one more reading of the source costs nothing to speak of. */
    if (layout_refines(writer->output->layout) &&
        !fingerprint_read_source(&writer->fingerprint, writer->output->layout->catalog->model,
                                 job->progress, error))
        return false;
    writer->started = g_get_monotonic_time();
    bool ready = writer->inherited || staging_restart(writer->staging, error);
    writer->bookmarked = calib_checkpoints_saved_at(writer->calibration);
    g_autoptr(GByteArray) records = g_byte_array_new();
    for (FingerprintFieldId id = 0; id < FINGERPRINT_COUNT; id++)
        journal_put_field(records, id, &writer->fingerprint.fields[id]);
    put_clock(records, writer);
    if (!ready || !staging_append(writer->staging, records, error))
        return false;
    for (guint i = paths->first; i < paths->end; i++)
        if (!open_shard(writer, i, error))
            return false;
    return !paths->is_folder || add_companions(writer, error);
}

bool writer_write(const OutputWriter *writer, size_t tensor, size_t part, uint64_t offset,
                  const void *bytes, size_t size, GError **error)
{
    const StoredTensor *stored = file_map_part(writer->map, tensor, part);
    guint shard = writer->map->shards[tensor];
    g_assert(offset + size <= stored_tensor_bytes(stored));
    bool done = spill_write(&writer->files[shard], stored->offset + offset, bytes, size, error);
    writer->dirty[shard] = true;
    return done;
}

/* After a failed sync, the system may drop the data and let the next one succeed. */
static bool sync_files(OutputWriter *writer, GError **error)
{
    for (guint i = writer->paths->first; i < writer->paths->end; i++)
        if (atomic_exchange(&writer->dirty[i], false) && !spill_sync(&writer->files[i], error)) {
            writer->unsound = true;
            return false;
        }
    return true;
}

bool writer_record(OutputWriter *writer, size_t end, GError **error)
{
    if (writer->unsound)
        return true;
    end = MIN(end, writer->end);
    g_autoptr(GByteArray) records = g_byte_array_new();
    for (size_t i = writer->first; writer->output->stats && i < end; i++) {
        if (!writer->measured[i])
            journal_put_stats(records, &(JournalStats){i, writer->output->stats[i]});
        writer->measured[i] = true;
    }
    if (end > writer->recorded) {
        WrittenTensors written = {.first = writer->recorded, .end = end};
        if (!resume_digest_tensors(writer->map, writer->files, &written, error))
            return false;
        journal_put_written(records, &written);
        put_clock(records, writer);
    }
    if (records->len == 0)
        return true;
    if (!sync_files(writer, error) || !staging_append(writer->staging, records, error))
        return false;
    writer->recorded = MAX(writer->recorded, end);
    return true;
}

static bool seal(OutputWriter *writer, GError **error)
{
    const OutputPaths *paths = writer->paths;
    /* Again, since files may have appeared during a long run. */
    if (!writer->job->replace && !paths_check_vacant(paths, error))
        return false;
    for (guint i = paths->first; i < paths->end; i++)
        reuse_label(writer->files[i].descriptor, writer->fingerprint.origin);
    g_autofree char *ready = resume_ready_folder(paths);
    if (!sync_files(writer, error) || !path_sync_folder(ready, error))
        return false;
    g_autoptr(GByteArray) records = g_byte_array_new();
    journal_put_seal(records);
    return writer->sealed = staging_append(writer->staging, records, error);
}

static bool move_shard(const OutputWriter *writer, guint shard, GError **error)
{
    const char *path = writer->paths->files->pdata[shard];
    g_autofree char *staged = resume_staged_shard(writer->paths, shard);
    g_autofree char *ready = resume_ready_shard(writer->paths, shard);
    if (!g_file_test(staged, G_FILE_TEST_EXISTS))
        return true;
    if (!writer->paths->is_folder)
        return output_publish(staged, path, writer->job->replace, error);
    return rename(staged, ready) == 0 || status_errno(error, "%s: cannot create", path);
}

bool writer_commit(OutputWriter *writer, GError **error)
{
    const Job *job = writer->job;
    const OutputPaths *paths = writer->paths;
    /* Again, since a link may lead elsewhere by now, and a download may have brought more files. */
    if (!paths_check_inputs(paths, job->manifest, error) ||
        (!writer->sealed && !seal(writer, error)))
        return false;
    /* Readers start from the first shard, so it comes last. */
    for (guint i = paths->end; i-- > paths->first;)
        if (!move_shard(writer, i, error))
            return false;
    if (!paths->is_folder) {
        g_autofree char *parent = g_path_get_dirname(paths->staging);
        return path_sync_folder(parent, error) && other_shards_remove(paths, job, error);
    }
    g_autofree char *ready = resume_ready_folder(paths);
    g_autoptr(GPtrArray) names = companions_folder_names(paths);
    g_autoptr(GPtrArray) earlier = folder_list_earlier(paths->path, names, paths->first > 0);
    return folder_publish(paths->path, ready, earlier, job->replace, error);
}

bool writer_is_worth_keeping(const OutputWriter *writer, const GError *failure)
{
    bool has_work =
        writer->inherited || writer->recorded > writer->first || has_new_bookmark(writer);
    if (!has_work || status_is(failure, STATUS_CORRUPT) || status_is(failure, STATUS_OUT_OF_RANGE))
        return false;
    bool is_costly = resume_is_costly(time_worked(writer));
    /* A source that was only touched still has its bytes, which a search's fingerprint can tell. */
    if (status_is(failure, STATUS_STALE))
        return is_costly && layout_refines(writer->output->layout);
    return is_costly || writer->inherited || !writer->job->progress->abandoned;
}

void writer_tell_kept(const OutputWriter *writer, GError *failure)
{
    g_autofree char *note =
        g_strdup_printf("The finished work stays in %s, and the same command goes on from it",
                        writer->staging->path);
    if (status_is(failure, STATUS_CANCELLED)) {
        progress_tell(writer->job->progress, note);
        return;
    }
    g_autofree char *cause = failure->message;
    failure->message = g_strconcat(cause, ". ", note, NULL);
}
