#include "job/output/resume.h"

#include "base/checksum.h"
#include "calib/checkpoint.h"
#include "container/header.h"
#include "job/job.h"
#include "job/output/fingerprint.h"
#include "job/output/staging.h"

#include <fcntl.h>

char *resume_calibration_folder(const OutputPaths *paths)
{
    return g_build_filename(paths->staging, "calibration", NULL);
}

char *resume_ready_folder(const OutputPaths *paths)
{
    return g_build_filename(paths->staging, "ready", NULL);
}

char *resume_staged_shard(const OutputPaths *paths, guint shard)
{
    return g_build_filename(paths->staging, text_short("weights-%u", shard + 1).text, NULL);
}

char *resume_ready_shard(const OutputPaths *paths, guint shard)
{
    g_autofree char *folder = resume_ready_folder(paths);
    g_autofree char *name = g_path_get_basename(paths->files->pdata[shard]);
    return g_build_filename(folder, name, NULL);
}

bool resume_has_work(const OutputPaths *paths, const Journal *journal)
{
    g_autofree char *calibration = resume_calibration_folder(paths);
    return journal->clock.at != 0 &&
           (journal->written->len > 0 || calib_checkpoints_exist(calibration));
}

/* Calibration writes no records, but a bookmark's age says how long it went on after the last. */
int64_t resume_time_worked(const OutputPaths *paths, const Journal *journal)
{
    g_autofree char *calibration = resume_calibration_folder(paths);
    int64_t saved_at = calib_checkpoints_saved_at(calibration);
    return journal->clock.worked + MAX(saved_at, journal->clock.at) - journal->clock.at;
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

/* A sealed shard may be anywhere on its way out. Reading fails if it is nowhere. */
static Spill open_to_check(const OutputPaths *paths, guint shard, bool sealed)
{
    g_autofree char *staged = resume_staged_shard(paths, shard);
    g_autofree char *ready = resume_ready_shard(paths, shard);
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

size_t resume_find_written(const OutputPaths *paths, const FileMap *map, const Journal *journal,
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

char *job_work_at_stake(const Job *job, const JobOutput *output)
{
    g_autoptr(OutputPaths) paths = paths_new(output->layout, output->path, job->part);
    g_auto(Journal) journal = staging_peek(paths->staging);
    int64_t worked = resume_time_worked(paths, &journal);
    if (!resume_has_work(paths, &journal) || !resume_is_costly(worked))
        return NULL;
    FileMap *map = file_map_new(output->layout);
    Fingerprint fingerprint;
    /* A dialog asks, which cannot wait for the source to be read. */
    g_autofree char *change = fingerprint_take(&fingerprint, map, NULL, NULL)
                                  ? fingerprint_find_change(&fingerprint, NULL, &journal)
                                  : NULL;
    file_map_free(map);
    return change ? g_strdup_printf("%s of work in %s, since which %s",
                                    text_duration((double)worked / G_USEC_PER_SEC).text,
                                    paths->staging, change)
                  : NULL;
}
