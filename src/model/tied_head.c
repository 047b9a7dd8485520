#include "model/tied_head.h"

#include "base/machine.h"
#include "base/workers.h"
#include "model/fetch.h"

#include <string.h>

#define SHARED_KEY "tied head"

enum {
    SAMPLED_ROWS = 32,
    LOCAL_RUN_WEIGHTS = 1 << 16,  /* stays in a core's cache */
    REMOTE_RUN_WEIGHTS = 1 << 22, /* is worth a request */
    MAX_THREADS = 8               /* memory is no faster with more */
};

typedef struct {
    const View *embedding, *head;
    size_t run_rows;
    atomic_bool differs;
    atomic_bool assumed;  /* an export took the head for a copy before that was known */
    atomic_bool complete; /* every row has been compared, or a difference found */
} HeadComparison;

/* Sets `differs` if some rows do. Equal stored bytes settle it without decoding. */
static bool compare_rows(HeadComparison *comparison, uint64_t first, size_t rows, GError **error)
{
    const View *a = comparison->embedding, *b = comparison->head;
    size_t count = rows * a->columns;
    g_autofree float *left = g_new(float, 2 * count);
    float *right = left + count;
    if (a->input && b->input && a->type == b->type && a->type->kind == TYPE_KIND_FLOAT &&
        type_bytes(a->type, 1) <= sizeof *left) {
        if (!view_read_stored(a, first, rows, left, error) ||
            !view_read_stored(b, first, rows, right, error))
            return false;
        if (memcmp(left, right, type_bytes(a->type, count)) == 0)
            return true;
    }
    if (!view_read(a, first, rows, left, error) || !view_read(b, first, rows, right, error))
        return false;
    bool equal = true;
    for (size_t i = 0; i < count; i++)
        equal &= left[i] == right[i];
    if (!equal)
        comparison->differs = true;
    return true;
}

static bool compare_run(void *context, size_t run, unsigned worker G_GNUC_UNUSED, GError **error)
{
    HeadComparison *comparison = context;
    uint64_t first = run * comparison->run_rows;
    size_t rows = MIN(comparison->run_rows, comparison->head->rows - first);
    return comparison->differs || compare_rows(comparison, first, rows, error);
}

static bool compare_all(HeadComparison *comparison, bool remote, unsigned threads,
                        Progress *progress, GError **error)
{
    const View *head = comparison->head;
    size_t run_weights = remote ? REMOTE_RUN_WEIGHTS : LOCAL_RUN_WEIGHTS;
    comparison->run_rows = MAX(run_weights / head->columns, 1);
    size_t runs = (head->rows + comparison->run_rows - 1) / comparison->run_rows;
    comparison->complete =
        comparison->differs ||
        workers_run(MIN(threads, MAX_THREADS), runs, compare_run, comparison, progress, error);
    return comparison->complete;
}

/* The result is a fact about the weights, which do not change, so a constant model may keep it. */
static GData **shared_data(const Model *model)
{
    return (GData **)&model->shared;
}

bool tied_head_is_copy(const Model *model, const View *embedding, const View *head, bool *is_copy,
                       GError **error)
{
    *is_copy = false;
    if (!shape_equal(&embedding->shape, &head->shape) || head->rows == 0)
        return true;
    HeadComparison *comparison = g_datalist_get_data(shared_data(model), SHARED_KEY);
    if (!comparison || comparison->embedding != embedding || comparison->head != head) {
        g_autofree HeadComparison *fresh = g_new0(HeadComparison, 1);
        fresh->embedding = embedding;
        fresh->head = head;
        for (uint64_t i = 0; i < SAMPLED_ROWS && !fresh->differs; i++)
            if (!compare_rows(fresh, (head->rows - 1) * i / (SAMPLED_ROWS - 1), 1, error))
                return false;
        fresh->complete = fresh->differs;
        comparison = g_steal_pointer(&fresh);
        g_datalist_set_data_full(shared_data(model), SHARED_KEY, comparison, g_free);
    }
    Progress unwatched = {0};
    if (!comparison->complete && !model_is_remote(model) &&
        !compare_all(comparison, false, machine_threads(), &unwatched, error))
        return false;
    *is_copy = !comparison->differs;
    if (!comparison->complete)
        comparison->assumed = true;
    return true;
}

bool tied_head_verify(const Model *model, unsigned threads, Progress *progress, GError **error)
{
    HeadComparison *comparison = g_datalist_get_data(shared_data(model), SHARED_KEY);
    if (!comparison || !comparison->assumed)
        return true;
    bool remote = model_is_remote(model);
    if (!comparison->complete && !compare_all(comparison, remote, threads, progress, error))
        return false;
    return !comparison->differs ||
           status_fail(error,
                       "%s: some rows of the output layer differ from the embedding, although "
                       "config.json ties them, and the plan was made without that layer; start "
                       "again%s, and it is kept",
                       model->path, remote ? " without --stream" : "");
}
