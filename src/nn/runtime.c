#include "nn/runtime.h"

#include "base/text.h"

#include <string.h>

enum { TASK_ROWS = 64 };

typedef struct {
    RowTask *run;
    const void *context;
    size_t count;
} Rows;

static bool run_rows(void *context, size_t task, unsigned worker G_GNUC_UNUSED,
                     GError **error G_GNUC_UNUSED)
{
    const Rows *rows = context;
    for (size_t row = task * TASK_ROWS; row < MIN(rows->count, (task + 1) * TASK_ROWS); row++)
        rows->run(rows->context, row);
    return true;
}

bool runtime_each_row(const Runtime *runtime, size_t rows, RowTask *run, const void *context,
                      GError **error)
{
    Rows all = {run, context, rows};
    return runtime_spread(runtime, (rows + TASK_ROWS - 1) / TASK_ROWS, run_rows, &all, error);
}

float *runtime_floats(uint64_t count, GError **error)
{
    float *values = g_try_new0(float, MAX(count, 1));
    if (!values)
        status_set(error, STATUS_FAILED,
                   "cannot get another %s of memory to run the model; lower --memory or "
                   "--batch-size, or use a larger machine",
                   text_bytes(count * sizeof(float)).text);
    return values;
}

Sequences *sequences_new(size_t count, size_t length)
{
    Sequences *sequences = g_new(Sequences, 1);
    *sequences = (Sequences){g_new0(uint32_t, count * length), count, length};
    return sequences;
}

Sequences *sequences_last(const Sequences *all, size_t count)
{
    Sequences *last = sequences_new(count, all->length);
    memcpy(last->tokens, all->tokens + (all->count - count) * all->length,
           count * all->length * sizeof *last->tokens);
    return last;
}

void sequences_free(Sequences *sequences)
{
    if (sequences)
        g_free(sequences->tokens);
    g_free(sequences);
}
