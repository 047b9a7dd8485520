#include "job/output/writer.h"

#include "base/path.h"
#include "calib/checkpoint.h"
#include "container/header.h"
#include "job/output/atomic_file.h"
#include "job/output/companions.h"
#include "job/output/folder.h"
#include "job/output/other_shards.h"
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

static bool open_staging(OutputWriter *writer, const Fingerprint *sibling, GError **error)
{
    const OutputPaths *paths = writer->paths;
    if (!paths_check(paths, writer->job->manifest, NULL, error))
        return false;
    writer->map = file_map_new(paths->layout);
    if (!fingerprint_take(&writer->fingerprint, writer->map, sibling, error) ||
        !paths_prepare(paths, error))
        return false;
    writer->staging = staging_open(paths->staging, paths->path, writer->job->warnings, error);
    return writer->staging && resume_earlier_work(writer, error);
}

OutputWriter *writer_open(const Job *job, const JobOutput *output, const Fingerprint *sibling,
                          GError **error)
{
    const Layout *layout = output->layout;
    OutputWriter *writer = g_new(OutputWriter, 1);
    *writer = (OutputWriter){job,
                             output,
                             paths_new(layout, output->path, job_part(job, output)),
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

static bool open_shard(OutputWriter *writer, guint shard, GError **error)
{
    const char *name = writer->paths->files->pdata[shard];
    g_autofree char *path = paths_staged_shard(writer->paths, shard);
    Spill *file = &writer->files[shard];
    /* If only calibration is resumed, the earlier run's shard may have other offsets. */
    if (writer->resumes && writer->resumed == writer->first)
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

static bool add_companions(const OutputWriter *writer, GError **error)
{
    const OutputPaths *paths = writer->paths;
    path_remove_tree(paths->ready);
    if (mkdir(paths->ready, 0777) != 0)
        return status_errno(error, "%s: cannot create", paths->ready);
    if (paths->first > 0)
        return true;
    g_autoptr(GPtrArray) names = companions_folder_names(paths);
    return folder_check_strays(paths->path, names, writer->job->replace, error) &&
           companions_write(writer->map, paths, paths->ready, error);
}

bool writer_start(OutputWriter *writer, GError **error)
{
    const Job *job = writer->job;
    const OutputPaths *paths = writer->paths;
    if (writer->sealed)
        return true;
    /* A refining method takes so long that its work should outlast a touch or a copy of the source,
     * and that one more reading of the source costs nothing to speak of. */
    if (layout_refines(writer->output->layout) &&
        !fingerprint_read_source(&writer->fingerprint, writer->output->layout->catalog->model,
                                 job->progress, error))
        return false;
    writer->started = g_get_monotonic_time();
    bool ready = writer->resumes || staging_restart(writer->staging, error);
    writer->checkpoint_at_start = calib_checkpoints_saved_at(writer->paths->calibration);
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
            writer->sync_failed = true;
            return false;
        }
    return true;
}

bool writer_record(OutputWriter *writer, size_t end, GError **error)
{
    if (writer->sync_failed)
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
    if (!sync_files(writer, error) || !path_sync_folder(paths->ready, error))
        return false;
    g_autoptr(GByteArray) records = g_byte_array_new();
    journal_put_seal(records);
    writer->sealed = staging_append(writer->staging, records, error);
    return writer->sealed;
}

static bool move_shard(const OutputWriter *writer, guint shard, GError **error)
{
    const char *path = writer->paths->files->pdata[shard];
    g_autofree char *staged = paths_staged_shard(writer->paths, shard);
    g_autofree char *ready = paths_ready_shard(writer->paths, shard);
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
    /* Engines start from the first shard, so it comes last. */
    for (guint i = paths->end; i-- > paths->first;)
        if (!move_shard(writer, i, error))
            return false;
    if (!paths->is_folder) {
        g_autofree char *parent = g_path_get_dirname(paths->staging);
        return path_sync_folder(parent, error) && other_shards_remove(paths, job, error);
    }
    g_autoptr(GPtrArray) names = companions_folder_names(paths);
    g_autoptr(GPtrArray) earlier = folder_list_earlier(paths->path, names, paths->first > 0);
    return folder_publish(paths->path, paths->ready, earlier, job->replace, error);
}

static bool has_new_checkpoint(const OutputWriter *writer)
{
    return writer->started &&
           calib_checkpoints_saved_at(writer->paths->calibration) > writer->checkpoint_at_start;
}

bool writer_is_worth_keeping(const OutputWriter *writer, const GError *failure)
{
    bool has_work =
        writer->resumes || writer->recorded > writer->first || has_new_checkpoint(writer);
    if (!has_work || status_is(failure, STATUS_CORRUPT) || status_is(failure, STATUS_OUT_OF_RANGE))
        return false;
    bool is_costly = resume_is_costly(time_worked(writer));
    /* A source that was only touched still has its bytes, which such a method's fingerprint has. */
    if (status_is(failure, STATUS_STALE))
        return is_costly && layout_refines(writer->output->layout);
    return is_costly || writer->resumes || !writer->job->progress->abandoned;
}

void writer_tell_kept(const OutputWriter *writer, GError *failure)
{
    g_autofree char *note = g_strdup_printf(
        "The finished work stays in %s, and the same command resumes it", writer->staging->path);
    if (status_is(failure, STATUS_CANCELLED)) {
        progress_tell(writer->job->progress, note);
        return;
    }
    g_autofree char *cause = failure->message;
    failure->message = g_strconcat(cause, ". ", note, NULL);
}

void writer_close(OutputWriter *writer, bool stays)
{
    StagingDir *staging = writer->staging;
    /* A run that saved nothing of its own leaves the earlier work as it found it. */
    if (staging && staging->found && writer->found_work && !has_new_checkpoint(writer)) {
        if (writer->started)
            staging_undo(staging);
        stays = true;
    } else if (staging) {
        staging_drop_earlier(staging);
    }
    /* A checkpoint's time misleads where the disk has a clock of its own, so a run that can says
     * how long it has worked. */
    if (stays && has_new_checkpoint(writer) && !writer->sync_failed) {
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
    g_free(writer->measured);
    g_free(writer->files);
    g_free((void *)writer->dirty);
    g_free(writer);
}
