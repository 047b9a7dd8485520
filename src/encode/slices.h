/* Cuts tensors into slices of rows, the unit of threaded work, and holds a thread's buffers. */
#pragma once

#include "base/progress.h"
#include "encode/error_stats.h"
#include "model/view.h"

typedef struct {
    uint64_t first_row;
    size_t rows;
} Slice;

uint64_t slice_count(const View *view);
Slice slice_at(const View *view, uint64_t number);

/* All zeros is an empty one. */
typedef struct {
    float *weights;
    float *decoded;
    float *importance;
    void *blocks;
    size_t capacity; /* of those, in weights */
    QuantizedSpan span;
    SpanBuffer store;
    /* While `sharing`, the view whose rows of the slice at hand are in `weights`, or NULL. It lets
     * one slice go into several types for one reading. */
    bool sharing;
    const View *held;
} Scratch;

void scratch_reserve(Scratch *scratch, size_t weights);
/* Reads rows into `weights`, which has the room. */
bool scratch_read(Scratch *scratch, const View *view, Slice slice, GError **error);
void scratch_clear(Scratch *scratch);

/* Handles one slice of views[tensor]. `stats` starts empty, and is NULL if none were asked for. */
typedef bool SliceTask(void *context, size_t tensor, Slice slice, Scratch *scratch,
                       ErrorStats *stats, GError **error);

/* Runs the task on every slice of every view. `totals` is NULL, or gathers each view's stats. */
bool slices_run(const View *const *views, size_t count, SliceTask *task, void *context,
                ErrorStats *totals, unsigned threads, Progress *progress, GError **error);

/* The same in steps, for another thread to watch how far it has come. It borrows the views. */
typedef struct Slicing Slicing;
Slicing *slicing_new(const View *const *views, size_t count, unsigned threads);
bool slicing_run(Slicing *slicing, SliceTask *task, void *context, ErrorStats *totals,
                 Progress *progress, GError **error);
void slicing_free(Slicing *slicing);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Slicing, slicing_free)

/* The task has succeeded on every slice of the tensors before this one. */
size_t slicing_frontier(const Slicing *slicing);
