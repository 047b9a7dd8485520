#include "eval/preview.h"

#include "base/workers.h"
#include "hub/watch.h"
#include "model/fetch.h"

#include <string.h>
#include <unistd.h>

/* A cell is one tensor in one type. These flags say which of its tasks workers have been given. */
enum { STARTED_HISTOGRAMS = 1, STARTED_ESTIMATE = 2, STARTED_EXACT = 4, HAS_FAILED = 8 };

/* For a model on the hub, whose workers mostly wait. */
enum { NETWORK_THREADS = 8, OUTAGE_SECONDS = 10 };

/* What the preview may download of such a model: 1 / DOWNLOAD_SHARE of each tensor and of the
 * whole, with a little more for small ones. */
enum {
    DOWNLOAD_SHARE = 16,
    SPARE_TENSOR_BYTES = 192 << 10,
    SPARE_MODEL_BYTES = 4 << 20,
    MAX_TENSOR_BYTES = 16 << 20,
    MAX_TENSOR_REQUESTS = 64
};

typedef struct {
    uint64_t bytes;       /* left for the whole model */
    ReadBudget tensors[]; /* left for each */
} DownloadBudget;

/* An exact measurement that is under way. */
typedef struct {
    uint64_t started, finished; /* slices */
    ErrorStats stats;
} ExactProgress;

typedef struct {
    MeasureRequest request;
    unsigned kind; /* one of STARTED_... */
    uint64_t slice;
    ReadBudget given, left; /* of the download budget, before and after the task */
    ErrorMeasurement measurement;
    Histograms *histograms;
    GError *error;
} PreviewTask;

struct Preview {
    const Export *export;
    Encoder *encoder;
    int wake_descriptor;
    pthread_t *threads;
    unsigned thread_count;

    /* Only the owner's thread uses these. */
    Measurements *measurements;
    GHashTable *failures, *histograms; /* by cell */
    char *outage;
    bool has_gaps;

    Progress network; /* cancelled on stopping */

    /* Under the lock. */
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    bool paused, stopping;
    GArray *queues[PRIORITY_COUNT];
    guint served[PRIORITY_COUNT]; /* the requests of each queue that have no task left */
    uint8_t *started;             /* by cell */
    GHashTable *under_way;        /* of ExactProgress, by cell */
    GArray *results;              /* of PreviewTask */
    DownloadBudget *budget;       /* for a model on the hub; else NULL */
    time_t resting_until;         /* after the network has failed */
};

static size_t cell_of(size_t tensor, TypeSlot slot)
{
    return tensor * TYPE_SLOT_COUNT + slot;
}

static void *key_of(MeasureRequest request)
{
    return GSIZE_TO_POINTER(cell_of(request.tensor, request.slot));
}

static DownloadBudget *download_budget_new(const Export *export)
{
    DownloadBudget *budget = g_malloc(sizeof *budget + export->tensor_count * sizeof(ReadBudget));
    budget->bytes = export->model->weight_bytes / DOWNLOAD_SHARE + SPARE_MODEL_BYTES;
    for (size_t i = 0; i < export->tensor_count; i++) {
        uint64_t share = view_stored_bytes(export->tensors[i].view) / DOWNLOAD_SHARE;
        budget->tensors[i] =
            (ReadBudget){MIN(share + SPARE_TENSOR_BYTES, MAX_TENSOR_BYTES), MAX_TENSOR_REQUESTS};
    }
    return budget;
}

static void download_budget_spend(DownloadBudget *budget, const PreviewTask *task)
{
    ReadBudget *tensor = &budget->tensors[task->request.tensor];
    uint64_t bytes = task->given.bytes - task->left.bytes;
    budget->bytes -= MIN(budget->bytes, bytes);
    tensor->bytes -= MIN(tensor->bytes, bytes);
    tensor->requests -= MIN(tensor->requests, task->given.requests - task->left.requests);
}

/* Claims the next task of a request; false once none is left. */
static bool claim(Preview *preview, Priority priority, MeasureRequest request, PreviewTask *task)
{
    const View *view = preview->export->tensors[request.tensor].view;
    bool exact = priority == PRIORITY_IN_VIEW_EXACT || priority == PRIORITY_PLAN_EXACT;
    unsigned kind = STARTED_ESTIMATE;
    if (priority == PRIORITY_HISTOGRAMS)
        kind = STARTED_HISTOGRAMS;
    else if (exact && !preview->budget && !sample_is_whole(preview->encoder, view))
        kind = STARTED_EXACT;
    uint8_t *started = &preview->started[cell_of(request.tensor, request.slot)];
    if (*started & (kind | HAS_FAILED))
        return false;
    *task = (PreviewTask){.request = request, .kind = kind};
    if (preview->budget) {
        task->given = preview->budget->tensors[request.tensor];
        task->given.bytes = MIN(task->given.bytes, preview->budget->bytes);
        task->left = task->given;
    }
    if (kind == STARTED_EXACT) {
        ExactProgress *progress = g_hash_table_lookup(preview->under_way, key_of(request));
        if (!progress) {
            progress = g_new0(ExactProgress, 1);
            g_hash_table_insert(preview->under_way, key_of(request), progress);
        }
        task->slice = progress->started++;
        if (progress->started < slice_count(view))
            return true;
    }
    *started |= (uint8_t)kind;
    return true;
}

static bool next_task(Preview *preview, PreviewTask *task)
{
    for (Priority priority = 0; priority < PRIORITY_COUNT && !preview->paused; priority++) {
        const GArray *requests = preview->queues[priority];
        for (guint *at = &preview->served[priority]; requests && *at < requests->len; ++*at)
            if (claim(preview, priority, g_array_index(requests, MeasureRequest, *at), task))
                return true;
    }
    return false;
}

static void perform(const Preview *preview, PreviewTask *task, Scratch *scratch)
{
    const ExportTensor *tensor = &preview->export->tensors[task->request.tensor];
    TensorEncoding encoding;
    if (!encoding_start(&encoding, preview->encoder, task->request.tensor,
                        slot_type(task->request.slot, tensor), scratch, &task->error))
        return;
    ErrorMeasurement *measurement = &task->measurement;
    measurement->certainty = CERTAINTY_EXACT;
    if (task->kind == STARTED_HISTOGRAMS) {
        task->histograms = g_new0(Histograms, 1);
        sample_histograms(&encoding, scratch, task->histograms, &task->error);
    } else if (task->kind == STARTED_EXACT) {
        encoding_run(&encoding, slice_at(tensor->view, task->slice), scratch, &measurement->stats,
                     &task->error);
    } else {
        sample_stats(&encoding, scratch, &measurement->stats, &task->error);
        measurement->certainty =
            sample_is_whole(preview->encoder, tensor->view) ? CERTAINTY_EXACT : CERTAINTY_ESTIMATE;
    }
}

/* Whether a task's failure stands for that type too. Finding where a tensor is corrupt means
 * reading all of it, so that is done once for all types. */
static bool fails(const PreviewTask *task, TypeSlot slot)
{
    return slot == task->request.slot || status_is(task->error, STATUS_CORRUPT);
}

/* Under the lock: records a finished task, and passes any result on to the owner. */
static void finish(Preview *preview, PreviewTask *task)
{
    MeasureRequest request = task->request;
    bool outage = status_is(task->error, STATUS_NETWORK);
    if (preview->budget && !outage)
        download_budget_spend(preview->budget, task);
    if (outage) {
        /* The task is given out again after a rest. */
        preview->started[cell_of(request.tensor, request.slot)] &= (uint8_t)~task->kind;
        memset(preview->served, 0, sizeof preview->served);
        preview->resting_until = time(NULL) + OUTAGE_SECONDS;
    } else if (task->error) {
        for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++)
            if (fails(task, slot))
                preview->started[cell_of(request.tensor, slot)] |= HAS_FAILED;
    } else if (task->kind == STARTED_EXACT) {
        ExactProgress *progress = g_hash_table_lookup(preview->under_way, key_of(request));
        stats_merge(&progress->stats, &task->measurement.stats);
        if (++progress->finished < slice_count(preview->export->tensors[request.tensor].view))
            return;
        task->measurement.stats = progress->stats;
        g_hash_table_remove(preview->under_way, key_of(request));
    }
    g_array_append_val(preview->results, *task);
    if (preview->results->len == 1)
        workers_wake(preview->wake_descriptor);
}

static void *work(void *argument)
{
    Preview *preview = argument;
    Scratch scratch = {0};
    workers_lower_priority();
    hub_set_watcher(&preview->network);
    pthread_mutex_lock(&preview->lock);
    while (!preview->stopping) {
        PreviewTask task;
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
        input_set_budget(&task.left);
        perform(preview, &task, &scratch);
        input_set_budget(NULL);
        pthread_mutex_lock(&preview->lock);
        finish(preview, &task);
    }
    pthread_mutex_unlock(&preview->lock);
    scratch_clear(&scratch);
    return NULL;
}

Preview *preview_new(Encoder *encoder, const char *recipe, unsigned threads, int wake_descriptor,
                     GError **error)
{
    const Export *export = encoder->export;
    encoder->remote_sampling = model_is_remote(export->model);
    if (encoder->remote_sampling)
        threads = NETWORK_THREADS;
    Preview *preview = g_new(Preview, 1);
    *preview = (Preview){
        .export = export,
        .encoder = encoder,
        .wake_descriptor = wake_descriptor,
        .threads = g_new(pthread_t, threads),
        .measurements = measurements_open(encoder, recipe),
        .failures = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .histograms = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .started = g_new0(uint8_t, export->tensor_count * TYPE_SLOT_COUNT),
        .under_way = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .results = g_array_new(FALSE, FALSE, sizeof(PreviewTask)),
        .budget = encoder->remote_sampling ? download_budget_new(export) : NULL,
    };
    /* What the cache had needs no task. */
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++) {
        const NmseEstimate *estimates = preview_estimates(preview)[slot];
        if (slot != TYPE_SLOT_COPIED && !format_holds(export->format, type_get(slot)))
            continue;
        for (size_t tensor = 0; tensor < export->tensor_count; tensor++) {
            if (estimates[tensor].certainty == CERTAINTY_UNKNOWN)
                continue;
            Certainty known = preview->measurements->slots[slot][tensor].certainty;
            if (known >= CERTAINTY_ESTIMATE)
                preview->started[cell_of(tensor, slot)] |= STARTED_ESTIMATE;
            if (known == CERTAINTY_EXACT)
                preview->started[cell_of(tensor, slot)] |= STARTED_EXACT;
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
    measurements_close(preview->measurements);
    for (Priority priority = 0; priority < PRIORITY_COUNT; priority++)
        g_clear_pointer(&preview->queues[priority], g_array_unref);
    g_hash_table_unref(preview->failures);
    g_hash_table_unref(preview->histograms);
    g_hash_table_unref(preview->under_way);
    g_array_unref(preview->results);
    encoder_free(preview->encoder);
    g_free(preview->budget);
    g_free(preview->outage);
    g_free(preview->started);
    g_free(preview->threads);
    g_free(preview);
}

void preview_request(Preview *preview, Priority priority, GArray *requests)
{
    pthread_mutex_lock(&preview->lock);
    g_autoptr(GArray) stale = preview->queues[priority];
    preview->queues[priority] = requests ? g_array_ref(requests) : NULL;
    if (requests != stale) {
        preview->served[priority] = 0;
        pthread_cond_broadcast(&preview->has_work);
    }
    pthread_mutex_unlock(&preview->lock);
}

GArray *measure_requests_spread(const TypeSlotSet *slots, size_t tensor_count)
{
    /* A prime, so that it shares no period with a model's blocks. */
    enum { STRIDE = 61 };
    guint total = 0, next = 0;
    for (size_t tensor = 0; tensor < tensor_count; tensor++)
        total += (guint)__builtin_popcountll(slots[tensor]);
    GArray *requests = g_array_set_size(g_array_new(FALSE, FALSE, sizeof(MeasureRequest)), total);
    for (uint32_t first = 0; first < STRIDE; first++)
        for (uint32_t tensor = first; tensor < tensor_count; tensor += STRIDE)
            for (TypeSlotSet left = slots[tensor]; left; left &= left - 1)
                g_array_index(requests, MeasureRequest, next++) =
                    (MeasureRequest){tensor, (TypeSlot)__builtin_ctzll(left)};
    return requests;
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
    return status_is(error, STATUS_FAILED) || status_is(error, STATUS_CORRUPT) ||
           status_is(error, STATUS_OUT_OF_RANGE);
}

static void take_result(Preview *preview, PreviewTask *task)
{
    MeasureRequest request = task->request;
    Certainty known = preview->measurements->slots[request.slot][request.tensor].certainty;
    bool outage = status_is(task->error, STATUS_NETWORK);
    if (outage || task->left.requests < task->given.requests) {
        g_free(preview->outage);
        preview->outage = outage ? g_strdup(task->error->message) : NULL;
    }
    preview->has_gaps |= status_is(task->error, STATUS_OVER_BUDGET);
    if (task->error) {
        for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT && is_about_weights(task->error); slot++) {
            if (!fails(task, slot))
                continue;
            g_hash_table_insert(preview->failures, key_of((MeasureRequest){request.tensor, slot}),
                                g_strdup(task->error->message));
            measurements_put(preview->measurements, request.tensor, slot,
                             &(ErrorMeasurement){.certainty = CERTAINTY_FAILED});
        }
        g_error_free(task->error);
        g_free(task->histograms);
    } else if (task->histograms) {
        g_hash_table_insert(preview->histograms, key_of(request), task->histograms);
    } else if (known != CERTAINTY_FAILED && known < task->measurement.certainty) {
        measurements_put(preview->measurements, request.tensor, request.slot, &task->measurement);
    }
}

bool preview_collect(Preview *preview)
{
    pthread_mutex_lock(&preview->lock);
    g_autoptr(GArray) results = preview->results;
    preview->results = g_array_new(FALSE, FALSE, sizeof(PreviewTask));
    pthread_mutex_unlock(&preview->lock);
    for (guint i = 0; i < results->len; i++)
        take_result(preview, &g_array_index(results, PreviewTask, i));
    return results->len > 0;
}

const ErrorMeasurement *preview_measurement(const Preview *preview, size_t tensor, TypeSlot slot)
{
    return &preview->measurements->slots[slot][tensor];
}

const NmseEstimate *const *preview_estimates(const Preview *preview)
{
    return (const NmseEstimate *const *)preview->measurements->estimates;
}

const NmseEstimate *const *preview_weighted_estimates(const Preview *preview)
{
    NmseEstimate **weighted = preview->measurements->weighted;
    return weighted[0] ? (const NmseEstimate *const *)weighted : preview_estimates(preview);
}

bool preview_is_remote(const Preview *preview)
{
    return preview->encoder->remote_sampling;
}

const char *preview_outage(const Preview *preview)
{
    return preview->outage;
}

bool preview_has_gaps(const Preview *preview)
{
    return preview->has_gaps;
}

const char *preview_failure(const Preview *preview, size_t tensor, TypeSlot slot)
{
    return g_hash_table_lookup(preview->failures, GSIZE_TO_POINTER(cell_of(tensor, slot)));
}

const Histograms *preview_histograms(const Preview *preview, size_t tensor, TypeSlot slot)
{
    return g_hash_table_lookup(preview->histograms, GSIZE_TO_POINTER(cell_of(tensor, slot)));
}
