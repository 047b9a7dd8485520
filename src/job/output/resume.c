#include "job/output/resume.h"

#include "base/checksum.h"
#include "base/path.h"
#include "calib/checkpoint.h"
#include "container/header.h"

#include <fcntl.h>

static bool has_work(const OutputPaths *paths, const Journal *journal)
{
    return journal->clock.at != 0 &&
           (journal->written->len > 0 || calib_checkpoints_exist(paths->calibration));
}

/* In microseconds. Calibration appends no records, but the time of its latest checkpoint says how
 * long it went on after the last one. */
static int64_t time_worked(const OutputPaths *paths, const Journal *journal)
{
    int64_t saved_at = calib_checkpoints_saved_at(paths->calibration);
    return journal->clock.worked + MAX(saved_at, journal->clock.at) - journal->clock.at;
}

static ShortText duration_text(int64_t microseconds)
{
    return text_duration((double)microseconds / G_USEC_PER_SEC);
}

bool resume_digest_tensors(const FileMap *map, const Spill *files, WrittenTensors *tensors,
                           GError **error)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    for (size_t tensor = tensors->first; tensor < tensors->end; tensor++)
        for (size_t i = 0; i < file_map_part_count(map, tensor); i++) {
            const StoredTensor *part = file_map_part(map, tensor, i);
            Digest digest;
            if (!checksum_of_range(&files[map->shards[tensor]], part->offset,
                                   stored_tensor_bytes(part), &digest, error))
                return false;
            g_checksum_update(sum, digest.bytes, sizeof digest.bytes);
        }
    tensors->digest = digest_finish(sum);
    return true;
}

/* A sealed shard may have been renamed once or twice. If it is nowhere, reading it fails. */
static Spill open_to_check(const OutputPaths *paths, guint shard, bool sealed)
{
    g_autofree char *staged = paths_staged_shard(paths, shard);
    g_autofree char *ready = paths_ready_shard(paths, shard);
    const char *places[] = {staged, ready, paths->files->pdata[shard]};
    int descriptor = -1;
    for (size_t i = 0; descriptor < 0 && i < (sealed ? G_N_ELEMENTS(places) : 1); i++)
        descriptor = open(places[i], O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return (Spill){descriptor, g_steal_pointer(&staged), "the weights"};
}

static bool has_header_and_size(const FileMap *map, guint shard, const Spill *file)
{
    size_t size;
    const void *header = g_bytes_get_data(map->headers->pdata[shard], &size);
    struct stat status;
    Digest found;
    return checksum_of_range(file, 0, size, &found, NULL) &&
           digest_equal(found, digest_of(header, size)) && fstat(file->descriptor, &status) == 0 &&
           (uint64_t)status.st_size == g_array_index(map->layout->shards, Shard, shard).bytes;
}

/* The first of the run's tensors that is not on disk as the journal lists it. Of a sealed run, only
 * whole files count. `*corrupt` says whether the journal lists more. */
static size_t find_written(const OutputPaths *paths, const FileMap *map, const Journal *journal,
                           bool *corrupt)
{
    size_t first = g_array_index(paths->layout->shards, Shard, paths->first).first;
    size_t end = g_array_index(paths->layout->shards, Shard, paths->end - 1).end;
    g_autofree Spill *files = g_new(Spill, paths->end);
    bool whole = true;
    for (guint i = paths->first; i < paths->end; i++) {
        files[i] = open_to_check(paths, i, journal->sealed);
        whole = whole && (!journal->sealed || has_header_and_size(map, i, &files[i]));
    }
    /* Records overlap where a run has redone corrupt tensors. */
    size_t intact = first, claimed = first;
    for (guint i = 0; i < journal->written->len; i++) {
        WrittenTensors stated = g_array_index(journal->written, WrittenTensors, i), found = stated;
        if (stated.first < first || stated.end > end)
            continue;
        claimed = MAX(claimed, stated.end);
        if (stated.first <= intact && stated.end > intact &&
            resume_digest_tensors(map, files, &found, NULL) &&
            digest_equal(found.digest, stated.digest))
            intact = stated.end;
    }
    for (guint i = paths->first; i < paths->end; i++)
        spill_close(&files[i]);
    *corrupt = intact < claimed || (journal->sealed && (!whole || intact < end));
    return journal->sealed && *corrupt ? first : intact;
}

/* Takes up what is intact of an earlier run with the same fingerprint. */
static void resume(OutputWriter *writer)
{
    const JobOutput *output = writer->output;
    const Journal *journal = &writer->staging->journal;
    bool corrupt;
    size_t written = find_written(writer->paths, writer->map, journal, &corrupt);
    if (corrupt)
        warnings_add(writer->job->warnings, "corrupt-staged-weights",
                     "%s: its files have changed since the unfinished run, so the corrupt weights "
                     "are written again",
                     output->path);
    if (corrupt && journal->sealed)
        return;
    if (written == writer->first && !calib_checkpoints_exist(writer->paths->calibration))
        return;

    writer->resumes = true;
    writer->sealed = journal->sealed;
    writer->resumed = writer->recorded = written;
    writer->worked = time_worked(writer->paths, journal);
    for (guint i = 0; output->stats && i < journal->stats->len; i++) {
        const JournalStats *record = &g_array_index(journal->stats, JournalStats, i);
        if (record->tensor >= output->layout->count)
            continue;
        writer->measured[record->tensor] = true;
        output->stats[record->tensor] = record->stats;
    }
}

/* Refusals that protect work come before the one for an output that exists, whose advice to add
 * --force would discard the work too. */
bool resume_earlier_work(OutputWriter *writer, GError **error)
{
    const Job *job = writer->job;
    const OutputPaths *paths = writer->paths;
    const Journal *journal = &writer->staging->journal;
    bool is_journalled = has_work(paths, journal);
    /* Checkpoints without a journal do not say what they were for, nor how long they took. */
    bool lacks_journal = !is_journalled && calib_checkpoints_exist(paths->calibration);
    writer->found_work = is_journalled || lacks_journal;
    const Model *model = paths->layout->catalog->model;
    g_autofree char *change =
        is_journalled ? fingerprint_find_change(&writer->fingerprint, model, journal) : NULL;
    if (!paths_check_rivals(paths, error))
        return false;

    int64_t worked = time_worked(paths, journal);
    bool must_keep = resume_is_costly(worked) && !job->replace;
    if (change && must_keep)
        return status_fail(
            error,
            "%s: holds %s of work, since which %s; run the earlier command to resume "
            "it, or add --force to discard it",
            paths->staging, duration_text(worked).text, change);
    if (lacks_journal && !job->replace)
        return status_fail(error,
                           "%s: holds unfinished work whose journal is corrupt or another "
                           "release's; finish it with that release, or add --force to discard it",
                           paths->staging);
    bool may_resume = is_journalled && !change;
    if (may_resume && !journal->sealed && !calib_checkpoints_are_intact(paths->calibration)) {
        /* A checkpoint that merely cannot be read, as after a chmod, may be of use again. */
        if (must_keep)
            return status_fail(error,
                               "%s: holds %s of work, and a checkpoint in it is corrupt or cannot "
                               "be read; check its permissions, or add --force to discard it",
                               paths->calibration, duration_text(worked).text);
        warnings_add(job->warnings, "corrupt-checkpoint",
                     "%s: a checkpoint is corrupt, so calibration starts afresh",
                     paths->calibration);
        path_remove_tree(paths->calibration);
    }
    if (may_resume)
        resume(writer);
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

char *job_work_at_stake(const Job *job, const JobOutput *output)
{
    g_autoptr(OutputPaths) paths = paths_new(output->layout, output->path, job_part(job, output));
    g_auto(Journal) journal = staging_peek(paths->staging);
    int64_t worked = time_worked(paths, &journal);
    if (!has_work(paths, &journal) || !resume_is_costly(worked))
        return NULL;
    FileMap *map = file_map_new(output->layout);
    Fingerprint fingerprint;
    /* The source's contents are not compared, since a dialog cannot wait for them to be read. */
    g_autofree char *change = fingerprint_take(&fingerprint, map, NULL, NULL)
                                  ? fingerprint_find_change(&fingerprint, NULL, &journal)
                                  : NULL;
    file_map_free(map);
    return change ? g_strdup_printf("%s of work in %s, since which %s", duration_text(worked).text,
                                    paths->staging, change)
                  : NULL;
}
