#include "measure/slices.h"

#include "base/integers.h"
#include "base/workers.h"

#include <pthread.h>

/* Small enough to stay near the core and to cancel at once, large enough to hide system calls. */
enum { SLICE_WEIGHTS = 1 << 17 };

static size_t rows_in_slice(const View *view)
{
    return MAX(SLICE_WEIGHTS / MAX(view->columns, 1), 1);
}

uint64_t slice_count(const View *view)
{
    return divide_up(view->rows, rows_in_slice(view));
}

Slice slice_at(const View *view, uint64_t number)
{
    uint64_t first_row = number * rows_in_slice(view);
    return (Slice){first_row, MIN(rows_in_slice(view), view->rows - first_row)};
}

static void free_buffers(const Scratch *scratch)
{
    g_free(scratch->weights);
    g_free(scratch->decoded);
    g_free(scratch->importance);
    g_free(scratch->blocks);
}

void scratch_reserve(Scratch *scratch, size_t weights)
{
    if (weights <= scratch->capacity)
        return;
    free_buffers(scratch);
    scratch->capacity = MAX(weights, SLICE_WEIGHTS);
    scratch->weights = g_new(float, scratch->capacity);
    scratch->decoded = g_new(float, scratch->capacity);
    scratch->importance = g_new(float, scratch->capacity);
    scratch->blocks = g_new(uint64_t, scratch->capacity); /* the widest type */
}

void scratch_clear(Scratch *scratch)
{
    free_buffers(scratch);
    coded_store_clear(&scratch->store);
    *scratch = (Scratch){0};
}

typedef struct {
    const View *const *views;
    size_t count;
    uint64_t *first_slice; /* of each view, counted over them all */
    SliceTask *task;
    void *context;
    Scratch *scratch; /* for each thread */
    Progress *progress;
    Stats *totals;
    pthread_mutex_t totals_lock;
} Run;

static size_t tensor_of_slice(const Run *run, uint64_t number)
{
    size_t low = 0, high = run->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (run->first_slice[middle] <= number)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static bool run_slice(void *context, size_t number, unsigned worker, GError **error)
{
    Run *run = context;
    size_t tensor = tensor_of_slice(run, number);
    const View *view = run->views[tensor];
    Slice slice = slice_at(view, number - run->first_slice[tensor]);
    Stats stats = {0};
    if (!run->task(run->context, tensor, slice, &run->scratch[worker], run->totals ? &stats : NULL,
                   error))
        return false;
    if (run->totals) {
        pthread_mutex_lock(&run->totals_lock);
        stats_merge(&run->totals[tensor], &stats);
        pthread_mutex_unlock(&run->totals_lock);
    }
    run->progress->done += slice.rows * view->columns;
    return true;
}

bool slices_run(const View *const *views, size_t count, SliceTask *task, void *context,
                Stats *totals, unsigned threads, Progress *progress, GError **error)
{
    g_autofree uint64_t *first_slice = g_new(uint64_t, count);
    g_autofree Scratch *scratch = g_new0(Scratch, threads);
    uint64_t slices = 0, weights = 0;
    for (size_t i = 0; i < count; i++) {
        first_slice[i] = slices;
        slices += slice_count(views[i]);
        weights += views[i]->rows * views[i]->columns;
    }
    progress->done = 0;
    progress->total = weights;

    Run run = {views,    count,   first_slice,
               task,     context, scratch,
               progress, totals,  PTHREAD_MUTEX_INITIALIZER};
    bool done = workers_run(threads, slices, run_slice, &run, progress, error);
    for (unsigned i = 0; i < threads; i++)
        scratch_clear(&scratch[i]);
    return done;
}
