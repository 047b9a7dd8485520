#include "eval/preview.h"

#include "base/workers.h"
#include "eval/download_budget.h"
#include "hub/watch.h"
#include "model/fetch.h"

#include <string.h>
#include <unistd.h>

/* What has been handed to a worker, for a tensor in a type. */
enum { STARTED_HISTOGRAMS = 1, STARTED_ESTIMATE = 2, STARTED_EXACT = 4, HAS_FAILED = 8 };

/* For a model on the hub, whose workers mostly wait. */
enum { NETWORK_THREADS = 8, OUTAGE_SECONDS = 10 };

/* An exact figure in the making. */
typedef struct {
    uint64_t started, finished; /* slices */
    Stats stats;
} Pass;

typedef struct {
    Wish wish;
    unsigned kind; /* one of STARTED_... */
    uint64_t slice;
    InputTerms given, left;
    Figure figure;
    Histograms *histograms;
    GError *error;
} Task;

struct Preview {
    const Export *export;
    Encoder *encoder;
    int wake_descriptor;
    pthread_t *threads;
    unsigned thread_count;

    /* The owner's. */
    Figures *figures;
    GHashTable *failures, *histograms; /* by cell */
    char *outage;
    bool has_gaps;

    Progress network; /* cancelled on stopping */

    /* Under the lock. */
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    bool paused, stopping;
    GArray *lanes[LANE_COUNT];
    guint served[LANE_COUNT];
    uint8_t *started;     /* by cell */
    GHashTable *passes;   /* by cell */
    GArray *answers;      /* of Task */
    Ration *ration;       /* for a model on the hub; else NULL */
    time_t resting_until; /* after the network has failed */
};

static size_t cell_of(size_t tensor, Slot slot)
{
    return tensor * SLOT_COUNT + slot;
}

static void *key_of(Wish wish)
{
    return GSIZE_TO_POINTER(cell_of(wish.tensor, wish.slot));
}

/* Claims the next piece of a wish; false once none is left. */
static bool claim(Preview *preview, Lane lane, Wish wish, Task *task)
{
    const View *view = preview->export->tensors[wish.tensor].view;
    bool exact = lane == LANE_IN_VIEW_EXACT || lane == LANE_PLAN_EXACT;
    unsigned kind = lane == LANE_HISTOGRAMS ? STARTED_HISTOGRAMS
                    : !exact || preview->ration || sample_is_whole(preview->encoder, view)
                        ? STARTED_ESTIMATE
                        : STARTED_EXACT;
    uint8_t *started = &preview->started[cell_of(wish.tensor, wish.slot)];
    if (*started & (kind | HAS_FAILED))
        return false;
    *task = (Task){.wish = wish, .kind = kind};
    if (preview->ration)
        task->given = task->left = ration_left(preview->ration, wish.tensor);
    if (kind == STARTED_EXACT) {
        Pass *pass = g_hash_table_lookup(preview->passes, key_of(wish));
        if (!pass) {
            pass = g_new0(Pass, 1);
            g_hash_table_insert(preview->passes, key_of(wish), pass);
        }
        task->slice = pass->started++;
        if (pass->started < slice_count(view))
            return true;
    }
    *started |= (uint8_t)kind;
    return true;
}

static bool next_task(Preview *preview, Task *task)
{
    for (Lane lane = 0; lane < LANE_COUNT && !preview->paused; lane++) {
        const GArray *wishes = preview->lanes[lane];
        for (guint *at = &preview->served[lane]; wishes && *at < wishes->len; ++*at)
            if (claim(preview, lane, g_array_index(wishes, Wish, *at), task))
                return true;
    }
    return false;
}

static void perform(const Preview *preview, Task *task, Scratch *scratch)
{
    const ExportTensor *tensor = &preview->export->tensors[task->wish.tensor];
    Encoding encoding;
    if (!encoding_start(&encoding, preview->encoder, task->wish.tensor,
                        slot_type(task->wish.slot, tensor), scratch, &task->error))
        return;
    Figure *figure = &task->figure;
    figure->certainty = FIGURE_EXACT;
    if (task->kind == STARTED_HISTOGRAMS) {
        task->histograms = g_new0(Histograms, 1);
        sample_histograms(&encoding, scratch, task->histograms, &task->error);
    } else if (task->kind == STARTED_EXACT) {
        encoding_run(&encoding, slice_at(tensor->view, task->slice), scratch, &figure->stats,
                     &task->error);
    } else {
        sample_stats(&encoding, scratch, &figure->stats, &task->error);
        figure->certainty =
            sample_is_whole(preview->encoder, tensor->view) ? FIGURE_EXACT : FIGURE_ESTIMATE;
    }
}

/* Finding where a tensor is damaged means reading all of it, so that is done for one type only. */
static bool fails(const Task *task, Slot slot)
{
    return slot == task->wish.slot || status_is(task->error, STATUS_DAMAGED);
}

static void try_again_later(Preview *preview, const Task *task)
{
    preview->started[cell_of(task->wish.tensor, task->wish.slot)] &= (uint8_t)~task->kind;
    memset(preview->served, 0, sizeof preview->served);
    preview->resting_until = time(NULL) + OUTAGE_SECONDS;
}

static void answer(Preview *preview, Task *task)
{
    Wish wish = task->wish;
    bool outage = status_is(task->error, STATUS_NETWORK);
    if (preview->ration && !outage)
        ration_spend(preview->ration, wish.tensor, task->given, task->left);
    if (outage) {
        try_again_later(preview, task);
    } else if (task->error) {
        for (Slot slot = 0; slot < SLOT_COUNT; slot++)
            if (fails(task, slot))
                preview->started[cell_of(wish.tensor, slot)] |= HAS_FAILED;
    } else if (task->kind == STARTED_EXACT) {
        Pass *pass = g_hash_table_lookup(preview->passes, key_of(wish));
        stats_merge(&pass->stats, &task->figure.stats);
        if (++pass->finished < slice_count(preview->export->tensors[wish.tensor].view))
            return;
        task->figure.stats = pass->stats;
        g_hash_table_remove(preview->passes, key_of(wish));
    }
    g_array_append_val(preview->answers, *task);
    if (preview->answers->len == 1)
        workers_wake(preview->wake_descriptor);
}

static void *work(void *argument)
{
    Preview *preview = argument;
    Scratch scratch = {0};
    workers_give_way();
    hub_set_watcher(&preview->network);
    pthread_mutex_lock(&preview->lock);
    while (!preview->stopping) {
        Task task;
        if (time(NULL) < preview->resting_until) {
            pthread_cond_timedwait(&preview->has_work, &preview->lock,
                                   &(struct timespec){.tv_sec = preview->resting_until});
            continue;
        }
        if (!next_task(preview, &task)) {
            pthread_cond_wait(&preview->has_work, &preview->lock);
            continue;
        }
        pthread_mutex_unlock(&preview->lock);
        input_set_terms(&task.left);
        perform(preview, &task, &scratch);
        input_set_terms(NULL);
        pthread_mutex_lock(&preview->lock);
        answer(preview, &task);
    }
    pthread_mutex_unlock(&preview->lock);
    scratch_clear(&scratch);
    return NULL;
}

Preview *preview_new(Encoder *encoder, const char *recipe, unsigned threads, int wake_descriptor,
                     GError **error)
{
    const Export *export = encoder->export;
    encoder->sparing = model_is_remote(export->model);
    if (encoder->sparing)
        threads = NETWORK_THREADS;
    Preview *preview = g_new(Preview, 1);
    *preview = (Preview){
        .export = export,
        .encoder = encoder,
        .wake_descriptor = wake_descriptor,
        .threads = g_new(pthread_t, threads),
        .figures = figures_open(encoder, recipe),
        .failures = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .histograms = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .started = g_new0(uint8_t, export->tensor_count * SLOT_COUNT),
        .passes = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .answers = g_array_new(FALSE, FALSE, sizeof(Task)),
        .ration = encoder->sparing ? ration_new(export) : NULL,
    };
    for (Slot slot = 0; slot < SLOT_COUNT; slot++) {
        const Estimate *estimates = preview_estimates(preview)[slot];
        if (slot != SLOT_COPIED && !format_holds(export->format, type_get(slot)))
            continue;
        for (size_t tensor = 0; tensor < export->tensor_count; tensor++) {
            if (estimates[tensor].certainty == FIGURE_UNKNOWN)
                continue;
            Certainty known = figures_get(preview->figures, tensor, slot)->certainty;
            preview->started[cell_of(tensor, slot)] =
                (known >= FIGURE_ESTIMATE ? STARTED_ESTIMATE : 0) |
                (known == FIGURE_EXACT ? STARTED_EXACT : 0);
        }
    }
    for (; preview->thread_count < threads; preview->thread_count++) {
        if (!workers_start_background(&preview->threads[preview->thread_count], work, preview,
                                      error)) {
            preview_free(preview);
            return NULL;
        }
    }
    return preview;
}

void preview_free(Preview *preview)
{
    if (!preview)
        return;
    pthread_mutex_lock(&preview->lock);
    preview->stopping = true;
    preview->network.cancelled = true;
    pthread_cond_broadcast(&preview->has_work);
    pthread_mutex_unlock(&preview->lock);
    for (unsigned i = 0; i < preview->thread_count; i++)
        pthread_join(preview->threads[i], NULL);

    preview_collect(preview);
    figures_close(preview->figures);
    for (Lane lane = 0; lane < LANE_COUNT; lane++)
        g_clear_pointer(&preview->lanes[lane], g_array_unref);
    g_hash_table_unref(preview->failures);
    g_hash_table_unref(preview->histograms);
    g_hash_table_unref(preview->passes);
    g_array_unref(preview->answers);
    encoder_free(preview->encoder);
    g_free(preview->ration);
    g_free(preview->outage);
    g_free(preview->started);
    g_free(preview->threads);
    g_free(preview);
}

void preview_wish(Preview *preview, Lane lane, GArray *wishes)
{
    pthread_mutex_lock(&preview->lock);
    g_autoptr(GArray) stale = preview->lanes[lane];
    preview->lanes[lane] = wishes ? g_array_ref(wishes) : NULL;
    if (wishes != stale) {
        preview->served[lane] = 0;
        pthread_cond_broadcast(&preview->has_work);
    }
    pthread_mutex_unlock(&preview->lock);
}

GArray *wishes_spread(const SlotSet *slots, size_t tensor_count)
{
    /* A prime, so that it shares no period with a model's blocks. */
    enum { STRIDE = 61 };
    guint total = 0, next = 0;
    for (size_t tensor = 0; tensor < tensor_count; tensor++)
        total += (guint)__builtin_popcountll(slots[tensor]);
    GArray *wishes = g_array_set_size(g_array_new(FALSE, FALSE, sizeof(Wish)), total);
    for (uint32_t first = 0; first < STRIDE; first++)
        for (uint32_t tensor = first; tensor < tensor_count; tensor += STRIDE)
            for (SlotSet left = slots[tensor]; left; left &= left - 1)
                g_array_index(wishes, Wish, next++) = (Wish){tensor, (Slot)__builtin_ctzll(left)};
    return wishes;
}

void preview_pause(Preview *preview, bool paused)
{
    pthread_mutex_lock(&preview->lock);
    preview->paused = paused;
    pthread_cond_broadcast(&preview->has_work);
    pthread_mutex_unlock(&preview->lock);
}

static bool is_about_weights(const GError *error)
{
    return status_is(error, STATUS_FAILED) || status_is(error, STATUS_DAMAGED) ||
           status_is(error, STATUS_UNFIT);
}

static void take_answer(Preview *preview, Task *task)
{
    Wish wish = task->wish;
    Certainty known = figures_get(preview->figures, wish.tensor, wish.slot)->certainty;
    bool outage = status_is(task->error, STATUS_NETWORK);
    if (outage || task->left.requests < task->given.requests) {
        g_free(preview->outage);
        preview->outage = outage ? g_strdup(task->error->message) : NULL;
    }
    preview->has_gaps |= status_is(task->error, STATUS_TOO_DEAR);
    if (task->error) {
        for (Slot slot = 0; slot < SLOT_COUNT && is_about_weights(task->error); slot++) {
            if (!fails(task, slot))
                continue;
            g_hash_table_insert(preview->failures, key_of((Wish){wish.tensor, slot}),
                                g_strdup(task->error->message));
            figures_put(preview->figures, wish.tensor, slot, &(Figure){.certainty = FIGURE_FAILED});
        }
        g_error_free(task->error);
        g_free(task->histograms);
    } else if (task->histograms) {
        g_hash_table_insert(preview->histograms, key_of(wish), task->histograms);
    } else if (known != FIGURE_FAILED && known < task->figure.certainty) {
        figures_put(preview->figures, wish.tensor, wish.slot, &task->figure);
    }
}

bool preview_collect(Preview *preview)
{
    pthread_mutex_lock(&preview->lock);
    g_autoptr(GArray) answers = preview->answers;
    preview->answers = g_array_new(FALSE, FALSE, sizeof(Task));
    pthread_mutex_unlock(&preview->lock);
    for (guint i = 0; i < answers->len; i++)
        take_answer(preview, &g_array_index(answers, Task, i));
    return answers->len > 0;
}

const Figure *preview_figure(const Preview *preview, size_t tensor, Slot slot)
{
    return figures_get(preview->figures, tensor, slot);
}

const Estimate *const *preview_estimates(const Preview *preview)
{
    return figures_estimates(preview->figures);
}

const Estimate *const *preview_weighted_estimates(const Preview *preview)
{
    return figures_weighted_estimates(preview->figures);
}

bool preview_is_sparing(const Preview *preview)
{
    return preview->encoder->sparing;
}

const char *preview_outage(const Preview *preview)
{
    return preview->outage;
}

bool preview_has_gaps(const Preview *preview)
{
    return preview->has_gaps;
}

const char *preview_failure(const Preview *preview, size_t tensor, Slot slot)
{
    return g_hash_table_lookup(preview->failures, GSIZE_TO_POINTER(cell_of(tensor, slot)));
}

const Histograms *preview_histograms(const Preview *preview, size_t tensor, Slot slot)
{
    return g_hash_table_lookup(preview->histograms, GSIZE_TO_POINTER(cell_of(tensor, slot)));
}
