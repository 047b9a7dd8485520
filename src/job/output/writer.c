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
#include "methods/refine.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static const Shard *shard_at(const Delivery *delivery, guint number)
{
    return &g_array_index(delivery->job->layout->shards, Shard, number);
}

static int64_t time_worked(const Delivery *delivery)
{
    return delivery->worked + (delivery->started ? g_get_monotonic_time() - delivery->started : 0);
}

static void put_clock(GByteArray *records, const Delivery *delivery)
{
    journal_put_clock(records, (WorkClock){time_worked(delivery), g_get_real_time()});
}

/* Takes up what is intact of an earlier run of the same plan. */
static void inherit(Delivery *delivery)
{
    const Job *job = delivery->job;
    const Journal *journal = &delivery->stage->journal;
    bool corrupt;
    size_t written = resume_find_written(delivery->site, delivery->placing, journal, &corrupt);
    if (corrupt)
        warnings_add(job->warnings,
                     "%s: its files have changed since the unfinished run, so the corrupt weights "
                     "are written again",
                     job->output);
    if (corrupt && journal->sealed)
        return;
    if (written == delivery->first && !bookmarks_exist(delivery->calibration))
        return;

    delivery->inherited = true;
    delivery->sealed = journal->sealed;
    delivery->resumed = delivery->recorded = written;
    delivery->worked = resume_time_worked(delivery->site, journal);
    for (guint i = 0; job->stats && i < journal->figures->len; i++) {
        const TensorFigures *figures = &g_array_index(journal->figures, TensorFigures, i);
        if (figures->tensor >= job->layout->count)
            continue;
        delivery->measured[figures->tensor] = true;
        job->stats[figures->tensor] = figures->stats;
    }
}

static bool weigh_earlier_work(Delivery *delivery, GError **error)
{
    const Job *job = delivery->job;
    const Site *site = delivery->site;
    const Journal *journal = &delivery->stage->journal;
    delivery->found_work = resume_has_work(site, journal);
    g_autofree char *change =
        delivery->found_work
            ? fingerprint_find_change(&delivery->fingerprint, job->layout->catalog->model, journal)
            : NULL;
    if (!site_check_rivals(site, error))
        return false;
    /* This comes before any other advice to add --force, which would discard the work too. */
    int64_t worked = resume_time_worked(site, journal);
    bool may_resume = delivery->found_work && !change;
    if (may_resume && !journal->sealed && !bookmarks_are_intact(delivery->calibration)) {
        /* A checkpoint that merely cannot be read, as after a chmod, may be of use again. */
        if (resume_is_costly(worked) && !job->replace)
            return status_fail(error,
                               "%s: holds %s of work, and a checkpoint in it is corrupt or cannot "
                               "be read; check its permissions, or add --force to discard it",
                               delivery->calibration,
                               text_duration((double)worked / G_USEC_PER_SEC).text);
        warnings_add(job->warnings, "%s: a checkpoint is corrupt, so calibration starts afresh",
                     delivery->calibration);
        path_remove_tree(delivery->calibration);
    }
    if (may_resume)
        inherit(delivery);
    if (change && resume_is_costly(worked) && !job->replace)
        return status_fail(
            error,
            "%s: holds %s of work, since which %s; run the earlier command to resume "
            "it, or add --force to discard it",
            site->stage, text_duration((double)worked / G_USEC_PER_SEC).text, change);
    /* Without its journal, nothing says how long the work took. */
    bool lacks_journal = !delivery->found_work && bookmarks_exist(delivery->calibration);
    delivery->found_work |= lacks_journal;
    if (lacks_journal && !job->replace)
        return status_fail(error,
                           "%s: holds unfinished work whose journal is corrupt or another "
                           "release's; finish it with that release, or add --force to discard it",
                           site->stage);
    if (!job->replace && !delivery->sealed && !site_check_vacant(site, error))
        return false;
    if (lacks_journal)
        warnings_add(job->warnings,
                     "%s: its journal is corrupt or another release's, so this run starts afresh",
                     site->stage);
    if (change)
        warnings_add(job->warnings, "%s: %s since the unfinished run, so this one starts afresh",
                     job->output, change);
    return true;
}

static bool open_shard(Delivery *delivery, guint shard, GError **error)
{
    const char *name = delivery->site->files->pdata[shard];
    g_autofree char *path = resume_staged_shard(delivery->site, shard);
    Spill *file = &delivery->files[shard];
    /* A run whose calibration is all that it inherits may have laid its tensors out otherwise. */
    if (delivery->inherited && delivery->resumed == delivery->first)
        unlink(path);
    int failure = spill_open(file, path, shard_at(delivery, shard)->bytes);
    if (failure == EMFILE)
        return status_fail(error,
                           "%s: has more shards than this process may keep open; raise the limit "
                           "with `ulimit -n`, or write fewer",
                           delivery->site->path);
    if (failure)
        return status_fail(error, "%s: cannot create: %s", name, g_strerror(failure));
    /* Messages name the output. */
    g_free(file->path);
    file->path = g_strdup(name);
    GBytes *header = delivery->placing->headers->pdata[shard];
    delivery->dirty[shard] = true;
    return spill_write(file, 0, g_bytes_get_data(header, NULL), g_bytes_get_size(header), error);
}

static bool open_stage(Delivery *delivery, const Fingerprint *sibling, GError **error)
{
    const Job *job = delivery->job;
    const Site *site = delivery->site;
    if (!paths_check_site(site, job->manifest, NULL, error))
        return false;
    delivery->placing = placing_new(job->layout);
    if (!fingerprint_take(&delivery->fingerprint, delivery->placing, sibling, error) ||
        !site_prepare(site, error) ||
        !(delivery->stage = stage_open(site->stage, site->path, job->warnings, error)))
        return false;
    delivery->calibration = resume_calibration_folder(site);
    return weigh_earlier_work(delivery, error);
}

static bool has_new_bookmark(const Delivery *delivery)
{
    return delivery->started && bookmarks_saved_at(delivery->calibration) > delivery->bookmarked;
}

void delivery_close(Delivery *delivery, bool stays)
{
    Stage *stage = delivery->stage;
    if (stage && stage->found && delivery->found_work && !has_new_bookmark(delivery)) {
        if (delivery->started)
            stage_undo(stage);
        stays = true;
    } else if (stage) {
        stage_drop_earlier(stage);
    }
    /* A bookmark's age misleads where the disk has a clock of its own, so a run that can says how
     * long it has worked. */
    if (stays && has_new_bookmark(delivery) && !delivery->unsound) {
        g_autoptr(GByteArray) records = g_byte_array_new();
        put_clock(records, delivery);
        stage_append(delivery->stage, records, NULL);
    }
    for (guint i = 0; i < delivery->job->layout->shards->len; i++)
        spill_close(&delivery->files[i]);
    if (stage)
        stage_close(stage, stays);
    site_free(delivery->site);
    placing_free(delivery->placing);
    g_free(delivery->calibration);
    g_free(delivery->measured);
    g_free(delivery->files);
    g_free((void *)delivery->dirty);
    g_free(delivery);
}

Delivery *delivery_open(const Job *job, const Fingerprint *sibling, GError **error)
{
    const Layout *layout = job->layout;
    Delivery *delivery = g_new(Delivery, 1);
    *delivery = (Delivery){job, site_new(layout, job->output, job->part),
                           .measured = g_new0(bool, layout->count),
                           .files = g_new(Spill, layout->shards->len),
                           .dirty = g_new0(atomic_bool, layout->shards->len)};
    for (guint i = 0; i < layout->shards->len; i++)
        delivery->files[i] = (Spill){-1, NULL, "the weights"};
    delivery->first = shard_at(delivery, delivery->site->first)->first;
    delivery->end = shard_at(delivery, delivery->site->end - 1)->end;
    delivery->resumed = delivery->recorded = delivery->first;
    if (open_stage(delivery, sibling, error))
        return delivery;
    delivery_close(delivery, false);
    return NULL;
}

static bool add_companions(const Delivery *delivery, GError **error)
{
    const Site *site = delivery->site;
    g_autofree char *ready = resume_ready_folder(site);
    path_remove_tree(ready);
    if (mkdir(ready, 0777) != 0)
        return status_errno(error, "%s: cannot create", ready);
    if (site->first > 0)
        return true;
    g_autoptr(GPtrArray) names = companions_folder_names(site);
    return folder_check_strays(site->path, names, delivery->job->replace, error) &&
           companions_write(delivery->placing, site, ready, error);
}

bool delivery_start(Delivery *delivery, GError **error)
{
    const Job *job = delivery->job;
    const Site *site = delivery->site;
    if (delivery->sealed)
        return true;
    /* Beside a search, one more reading of the source costs nothing to speak of. */
    if (refine_is_needed(job->layout) &&
        !fingerprint_read_source(&delivery->fingerprint, job->layout->catalog->model, job->progress,
                                 error))
        return false;
    delivery->started = g_get_monotonic_time();
    bool ready = delivery->inherited || stage_restart(delivery->stage, error);
    delivery->bookmarked = bookmarks_saved_at(delivery->calibration);
    g_autoptr(GByteArray) records = g_byte_array_new();
    for (AspectId id = 0; id < ASPECT_COUNT; id++)
        journal_put_aspect(records, id, &delivery->fingerprint.aspects[id]);
    put_clock(records, delivery);
    if (!ready || !stage_append(delivery->stage, records, error))
        return false;
    for (guint i = site->first; i < site->end; i++)
        if (!open_shard(delivery, i, error))
            return false;
    return !site->is_folder || add_companions(delivery, error);
}

bool delivery_write(const Delivery *delivery, size_t tensor, size_t part, uint64_t offset,
                    const void *bytes, size_t size, GError **error)
{
    const StoredTensor *stored = placing_part(delivery->placing, tensor, part);
    guint shard = delivery->placing->shards[tensor];
    g_assert(offset + size <= stored_tensor_bytes(stored));
    bool done = spill_write(&delivery->files[shard], stored->offset + offset, bytes, size, error);
    delivery->dirty[shard] = true;
    return done;
}

/* After a failed sync, the system may drop the data and let the next one succeed. */
static bool sync_files(Delivery *delivery, GError **error)
{
    for (guint i = delivery->site->first; i < delivery->site->end; i++)
        if (atomic_exchange(&delivery->dirty[i], false) &&
            !spill_sync(&delivery->files[i], error)) {
            delivery->unsound = true;
            return false;
        }
    return true;
}

bool delivery_record(Delivery *delivery, size_t end, GError **error)
{
    if (delivery->unsound)
        return true;
    end = MIN(end, delivery->end);
    g_autoptr(GByteArray) records = g_byte_array_new();
    for (size_t i = delivery->first; delivery->job->stats && i < end; i++) {
        if (!delivery->measured[i])
            journal_put_figures(records, &(TensorFigures){i, delivery->job->stats[i]});
        delivery->measured[i] = true;
    }
    if (end > delivery->recorded) {
        WrittenTensors written = {.first = delivery->recorded, .end = end};
        if (!resume_digest_tensors(delivery->placing, delivery->files, &written, error))
            return false;
        journal_put_written(records, &written);
        put_clock(records, delivery);
    }
    if (records->len == 0)
        return true;
    if (!sync_files(delivery, error) || !stage_append(delivery->stage, records, error))
        return false;
    delivery->recorded = MAX(delivery->recorded, end);
    return true;
}

static bool seal(Delivery *delivery, GError **error)
{
    const Site *site = delivery->site;
    /* Again, since files may have appeared during a long run. */
    if (!delivery->job->replace && !site_check_vacant(site, error))
        return false;
    for (guint i = site->first; i < site->end; i++)
        reuse_label(delivery->files[i].descriptor, delivery->fingerprint.origin);
    g_autofree char *ready = resume_ready_folder(site);
    if (!sync_files(delivery, error) || !path_sync_folder(ready, error))
        return false;
    g_autoptr(GByteArray) records = g_byte_array_new();
    journal_put_seal(records);
    return delivery->sealed = stage_append(delivery->stage, records, error);
}

static bool move_shard(const Delivery *delivery, guint shard, GError **error)
{
    const char *path = delivery->site->files->pdata[shard];
    g_autofree char *staged = resume_staged_shard(delivery->site, shard);
    g_autofree char *ready = resume_ready_shard(delivery->site, shard);
    if (!g_file_test(staged, G_FILE_TEST_EXISTS))
        return true;
    if (!delivery->site->is_folder)
        return output_publish(staged, path, delivery->job->replace, error);
    return rename(staged, ready) == 0 || status_errno(error, "%s: cannot create", path);
}

bool delivery_commit(Delivery *delivery, GError **error)
{
    const Job *job = delivery->job;
    const Site *site = delivery->site;
    /* Again, since a link may lead elsewhere by now, and a download may have brought more files. */
    if (!paths_check_inputs(site, job->manifest, error) ||
        (!delivery->sealed && !seal(delivery, error)))
        return false;
    /* Readers start from the first shard, so it comes last. */
    for (guint i = site->end; i-- > site->first;)
        if (!move_shard(delivery, i, error))
            return false;
    if (!site->is_folder) {
        g_autofree char *parent = g_path_get_dirname(site->stage);
        return path_sync_folder(parent, error) && neighbours_remove_other_splits(site, job, error);
    }
    g_autofree char *ready = resume_ready_folder(site);
    g_autoptr(GPtrArray) names = companions_folder_names(site);
    g_autoptr(GPtrArray) earlier = folder_list_earlier(site->path, names, site->first > 0);
    return folder_publish(site->path, ready, earlier, job->replace, error);
}

bool delivery_is_worth_keeping(const Delivery *delivery, const GError *failure)
{
    bool has_work =
        delivery->inherited || delivery->recorded > delivery->first || has_new_bookmark(delivery);
    if (!has_work || status_is(failure, STATUS_DAMAGED) || status_is(failure, STATUS_UNFIT))
        return false;
    bool is_costly = resume_is_costly(time_worked(delivery));
    /* A source that was only touched still has its bytes, which a search's fingerprint can tell. */
    if (status_is(failure, STATUS_STALE))
        return is_costly && refine_is_needed(delivery->job->layout);
    return is_costly || delivery->inherited || !delivery->job->progress->abandoned;
}

void delivery_tell_kept(const Delivery *delivery, GError *failure)
{
    g_autofree char *note =
        g_strdup_printf("The finished work stays in %s, and the same command goes on from it",
                        delivery->stage->path);
    if (status_is(failure, STATUS_CANCELLED)) {
        progress_tell(delivery->job->progress, note);
        return;
    }
    g_autofree char *cause = failure->message;
    failure->message = g_strconcat(cause, ". ", note, NULL);
}
