#include "job/delivery.h"

#include "base/path.h"
#include "format/header.h"
#include "job/companions.h"
#include "job/folder.h"
#include "job/neighbours.h"
#include "job/output.h"
#include "job/paths.h"
#include "job/reuse.h"
#include "measure/bookmark.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* In the stage: the files that will be the output's folder. */
#define READY "ready"

static const Shard *shard_at(const Delivery *delivery, guint number)
{
    return &g_array_index(delivery->job->layout->shards, Shard, number);
}

static char *staged_path(const Delivery *delivery, guint shard)
{
    return stage_file(delivery->stage, text_short("weights-%u", shard + 1).text);
}

static char *ready_path(const Delivery *delivery, guint shard)
{
    g_autofree char *name = g_path_get_basename(delivery->site->files->pdata[shard]);
    return g_build_filename(delivery->stage->path, READY, name, NULL);
}

/* Of the files as they are, wherever each has come to on its way out. */
static Digest find_seal(const Delivery *delivery)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    for (guint i = delivery->site->first; i < delivery->site->end; i++) {
        g_autofree char *staged = staged_path(delivery, i);
        g_autofree char *ready = ready_path(delivery, i);
        struct stat file;
        if (stat(staged, &file) != 0 && stat(ready, &file) != 0 &&
            stat(delivery->site->files->pdata[i], &file) != 0)
            continue;
        FileStamp stamp = path_stamp_written(&file);
        g_checksum_update(sum, (const guchar *)&file.st_ino, sizeof file.st_ino);
        g_checksum_update(sum, (const guchar *)&stamp, sizeof stamp);
    }
    return digest_finish(sum);
}

static bool has_its_files(const Delivery *delivery)
{
    const Journal *journal = &delivery->stage->journal;
    if (journal->sealed)
        return digest_equal(journal->seal, find_seal(delivery));
    for (guint i = delivery->site->first; i < delivery->site->end; i++) {
        g_autofree char *path = staged_path(delivery, i);
        struct stat file;
        if (stat(path, &file) != 0 || (uint64_t)file.st_size != shard_at(delivery, i)->bytes)
            return false;
    }
    return true;
}

/* Why the stage's work does not serve this run, or NULL if it does. */
static const char *find_mismatch(const Delivery *delivery)
{
    const Journal *journal = &delivery->stage->journal;
    if (!digest_equal(journal->source, delivery->fingerprint.source))
        return "the source has changed";
    if (!digest_equal(journal->plan, delivery->fingerprint.plan))
        return "the plan has changed";
    return has_its_files(delivery) ? NULL : "its files have changed";
}

static bool has_work(const Delivery *delivery, Frontier written)
{
    return frontier_is_before((Frontier){delivery->first, 0}, written) ||
           bookmarks_exist(delivery->calibration);
}

static void take_up(Delivery *delivery)
{
    const Journal *journal = &delivery->stage->journal;
    delivery->sealed = journal->sealed;
    if (frontier_is_before(delivery->resumed, journal->written))
        delivery->resumed = delivery->recorded = journal->written;
    for (guint i = 0; delivery->job->stats && i < journal->figures->len; i++) {
        const TensorFigures *figures = &g_array_index(journal->figures, TensorFigures, i);
        if (figures->tensor >= delivery->job->layout->count)
            continue;
        delivery->measured[figures->tensor] = true;
        delivery->job->stats[figures->tensor] = figures->stats;
    }
}

static bool take_up_or_restart(Delivery *delivery, GError **error)
{
    const Job *job = delivery->job;
    const Journal *journal = &delivery->stage->journal;
    delivery->inherited = journal->bytes > 0 && has_work(delivery, journal->written);
    const char *mismatch = delivery->inherited ? find_mismatch(delivery) : NULL;
    if (delivery->inherited && !mismatch)
        take_up(delivery);
    if (!site_check_rivals(delivery->site, error) ||
        (!job->replace && !delivery->sealed && !site_check_vacant(delivery->site, error)))
        return false;
    if (delivery->inherited && !mismatch)
        return true;
    if (mismatch)
        warnings_add(job->warnings, "%s: %s since the unfinished run, so this one starts afresh",
                     job->output, mismatch);
    delivery->inherited = false;
    return stage_restart(delivery->stage, delivery->fingerprint.source, delivery->fingerprint.plan,
                         error);
}

static bool open_shard(Delivery *delivery, guint shard, GError **error)
{
    const char *name = delivery->site->files->pdata[shard];
    g_autofree char *path = staged_path(delivery, shard);
    Spill *file = &delivery->files[shard];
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

static bool start(Delivery *delivery, GError **error)
{
    const Job *job = delivery->job;
    const Site *site = delivery->site;
    if (!paths_check_site(site, job->manifest, NULL, error))
        return false;
    delivery->placing = placing_new(job->layout);
    if (!fingerprint_take(&delivery->fingerprint, delivery->placing, error) ||
        !site_prepare(site, error) ||
        !(delivery->stage = stage_open(site->stage, site->path, job->warnings, error)))
        return false;
    delivery->calibration = stage_file(delivery->stage, "calibration");
    if (!take_up_or_restart(delivery, error))
        return false;
    for (guint i = site->first; !delivery->sealed && i < site->end; i++)
        if (!open_shard(delivery, i, error))
            return false;
    return true;
}

void delivery_close(Delivery *delivery, bool stays)
{
    for (guint i = 0; i < delivery->job->layout->shards->len; i++)
        spill_close(&delivery->files[i]);
    if (delivery->stage)
        stage_close(delivery->stage, stays);
    site_free(delivery->site);
    placing_free(delivery->placing);
    g_free(delivery->calibration);
    g_free(delivery->measured);
    g_free(delivery->files);
    g_free((void *)delivery->dirty);
    g_free(delivery);
}

Delivery *delivery_open(const Job *job, GError **error)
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
    delivery->resumed = delivery->recorded = (Frontier){delivery->first, 0};
    if (start(delivery, error))
        return delivery;
    delivery_close(delivery, delivery->inherited);
    return NULL;
}

bool delivery_add_companions(Delivery *delivery, GError **error)
{
    const Site *site = delivery->site;
    if (!site->is_folder || delivery->sealed)
        return true;
    g_autofree char *ready = stage_file(delivery->stage, READY);
    path_remove_tree(ready);
    if (mkdir(ready, 0777) != 0)
        return status_errno(error, "%s: cannot create", ready);
    if (site->first > 0)
        return true;
    g_autoptr(GPtrArray) names = companions_folder_names(site);
    return folder_check_strays(site->path, names, delivery->job->replace, error) &&
           companions_write(delivery->placing, site, ready, error);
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

bool delivery_record(Delivery *delivery, Frontier frontier, GError **error)
{
    if (delivery->unsound)
        return true;
    if (frontier.tensor >= delivery->end)
        frontier = (Frontier){delivery->end, 0};
    g_autoptr(GByteArray) records = g_byte_array_new();
    for (size_t i = delivery->first; delivery->job->stats && i < frontier.tensor; i++) {
        if (!delivery->measured[i])
            journal_put_figures(records, &(TensorFigures){i, delivery->job->stats[i]});
        delivery->measured[i] = true;
    }
    bool advances = frontier_is_before(delivery->recorded, frontier);
    if (advances)
        journal_put_written(records, frontier);
    if (records->len == 0)
        return true;
    if (!sync_files(delivery, error) || !stage_append(delivery->stage, records, error))
        return false;
    if (advances)
        delivery->recorded = frontier;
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
    g_autofree char *ready = stage_file(delivery->stage, READY);
    if (!sync_files(delivery, error) || !path_sync_folder(ready, error))
        return false;
    g_autoptr(GByteArray) records = g_byte_array_new();
    journal_put_seal(records, find_seal(delivery));
    return delivery->sealed = stage_append(delivery->stage, records, error);
}

static bool move_shard(const Delivery *delivery, guint shard, GError **error)
{
    const char *path = delivery->site->files->pdata[shard];
    g_autofree char *staged = staged_path(delivery, shard);
    g_autofree char *ready = ready_path(delivery, shard);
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
    g_autofree char *ready = stage_file(delivery->stage, READY);
    g_autoptr(GPtrArray) names = companions_folder_names(site);
    g_autoptr(GPtrArray) earlier = folder_list_earlier(site->path, names, site->first > 0);
    return folder_publish(site->path, ready, earlier, job->replace, error);
}

bool delivery_is_worth_keeping(const Delivery *delivery, const GError *failure)
{
    if (status_is(failure, STATUS_DAMAGED) || status_is(failure, STATUS_UNFIT) ||
        status_is(failure, STATUS_STALE))
        return false;
    return delivery->inherited ||
           (!delivery->job->progress->abandoned && has_work(delivery, delivery->recorded));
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
