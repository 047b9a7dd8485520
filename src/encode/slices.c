#include "encode/slices.h"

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
    scratch->held = NULL;
    scratch->capacity = MAX(weights, SLICE_WEIGHTS);
    scratch->weights = g_new(float, scratch->capacity);
    scratch->decoded = g_new(float, scratch->capacity);
    scratch->importance = g_new(float, scratch->capacity);
    scratch->blocks = g_new(uint64_t, scratch->capacity); /* the widest type */
}

bool scratch_read(Scratch *scratch, const View *view, Slice slice, GError **error)
{
    if (scratch->held == view)
        return true;
    scratch->held = scratch->sharing ? view : NULL;
    return view_read(view, slice.first_row, slice.rows, scratch->weights, error);
}

void scratch_clear(Scratch *scratch)
{
    free_buffers(scratch);
    span_buffer_clear(&scratch->store);
    *scratch = (Scratch){0};
}

struct Slicing {
    const View *const *views;
    size_t count;
    unsigned threads;
    uint64_t *first_slice; /* of each view, counted over them all */
    uint64_t slices, weights;
    /* For each thread: none of its own slices before this is unfinished, nor will be. */
    _Atomic uint64_t *reached;
};

typedef struct {
    Slicing *slicing;
    SliceTask *task;
    void *context;
    Scratch *scratch; /* for each thread */
    Progress *progress;
    ErrorStats *totals;
    pthread_mutex_t totals_lock;
} SliceRun;

static size_t tensor_of_slice(const Slicing *slicing, uint64_t number)
{
    size_t low = 0, high = slicing->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (slicing->first_slice[middle] <= number)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static bool run_slice(void *context, size_t number, unsigned worker, GError **error)
{
    SliceRun *run = context;
    Slicing *slicing = run->slicing;
    size_t tensor = tensor_of_slice(slicing, number);
    const View *view = slicing->views[tensor];
    Slice slice = slice_at(view, number - slicing->first_slice[tensor]);
    ErrorStats stats = {0};
    slicing->reached[worker] = number;
    if (!run->task(run->context, tensor, slice, &run->scratch[worker], run->totals ? &stats : NULL,
                   error))
        return false;
    if (run->totals) {
        pthread_mutex_lock(&run->totals_lock);
        stats_merge(&run->totals[tensor], &stats);
        pthread_mutex_unlock(&run->totals_lock);
    }
    slicing->reached[worker] = number + 1;
    run->progress->done += slice.rows * view->columns;
    return true;
}

Slicing *slicing_new(const View *const *views, size_t count, unsigned threads)
{
    Slicing *slicing = g_new(Slicing, 1);
    *slicing = (Slicing){views, count, threads, g_new(uint64_t, count),
                         .reached = g_new0(_Atomic uint64_t, threads)};
    for (size_t i = 0; i < count; i++) {
        slicing->first_slice[i] = slicing->slices;
        slicing->slices += slice_count(views[i]);
        slicing->weights += views[i]->rows * views[i]->columns;
    }
    return slicing;
}

void slicing_free(Slicing *slicing)
{
    if (!slicing)
        return;
    g_free(slicing->first_slice);
    g_free((void *)slicing->reached);
    g_free(slicing);
}

bool slicing_run(Slicing *slicing, SliceTask *task, void *context, ErrorStats *totals,
                 Progress *progress, GError **error)
{
    g_autofree Scratch *scratch = g_new0(Scratch, slicing->threads);
    progress->done = 0;
    progress->total = slicing->weights;
    SliceRun run = {slicing, task, context, scratch, progress, totals, PTHREAD_MUTEX_INITIALIZER};
    bool done = workers_run(slicing->threads, slicing->slices, run_slice, &run, progress, error);
    for (unsigned i = 0; i < slicing->threads; i++) {
        scratch_clear(&scratch[i]);
        if (done)
            slicing->reached[i] = slicing->slices;
    }
    return done;
}

size_t slicing_frontier(const Slicing *slicing)
{
    uint64_t number = slicing->slices;
    for (unsigned i = 0; i < slicing->threads; i++) {
        uint64_t reached = slicing->reached[i];
        number = MIN(number, reached);
    }
    return number == slicing->slices ? slicing->count : tensor_of_slice(slicing, number);
}

bool slices_run(const View *const *views, size_t count, SliceTask *task, void *context,
                ErrorStats *totals, unsigned threads, Progress *progress, GError **error)
{
    g_autoptr(Slicing) slicing = slicing_new(views, count, threads);
    return slicing_run(slicing, task, context, totals, progress, error);
}
