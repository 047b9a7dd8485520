#include "methods/awq/awq.h"

#include "calib/block_walk.h"
#include "methods/awq/clipping.h"
#include "methods/awq/folded_views.h"
#include "methods/awq/scales.h"

/* The views that a fold's search fills. Each may be NULL. */
typedef struct {
    const View *of_channels, *of_columns; /* the scales */
    const View *importance;
    const View *clipped[MAX_USERS];
} AwqVectors;

struct Awq {
    Refinement *refinement;
    const Runtime *runtime;
    AwqFold *folds;
    AwqVectors *findings; /* for each fold */
    size_t fold_count;
    Hessian hessians[FOLDS_IN_BLOCK];
    Scratches scratches;
};

static const View *new_vector(Refinement *refinement, size_t count)
{
    return refinement_keep(refinement, calib_store_new_vector(refinement->store, count));
}

static void divide_rows(Refinement *refinement, size_t tensor, const View *scales, float offset)
{
    const View **view = &refinement->export.tensors[tensor].view;
    *view = refinement_keep(refinement, view_new_rows_divided(*view, scales, offset));
}

static void stack_scales(Refinement *refinement, const AwqFold *fold, AwqVectors *findings)
{
    findings->of_channels = new_vector(refinement, fold->channels);
    findings->of_columns = new_vector(refinement, fold->columns);
    divide_rows(refinement, fold->maker, findings->of_channels, fold->norm_offset);
    if (fold->maker_bias != NO_TENSOR)
        divide_rows(refinement, fold->maker_bias, findings->of_channels, 0);
    for (size_t user = 0; user < fold->user_count; user++) {
        size_t tensor = fold->users[user].tensor;
        const View **view = &refinement->export.tensors[tensor].view;
        *view = refinement_keep(refinement, view_new_multiplied(*view, findings->of_columns));
        refinement->input_divisors[tensor] = findings->of_columns;
    }
}

static void stack_clipping(Refinement *refinement, const AwqFold *fold, AwqVectors *findings)
{
    if (format_is(refinement->export.format, FORMAT_GGUF))
        findings->importance = new_vector(refinement, fold->columns);
    for (size_t user = 0; user < fold->user_count; user++) {
        size_t place = fold->users[user].tensor;
        if (!refinement_is_rounded(refinement, place))
            continue;
        ExportTensor *tensor = &refinement->export.tensors[place];
        View *clipped = view_new_clipped(tensor->view, refinement_storage(refinement, place),
                                         refinement->store);
        tensor->importance = findings->importance;
        if (clipped)
            tensor->view = findings->clipped[user] = refinement_keep(refinement, clipped);
    }
}

Awq *awq_new(Refinement *refinement)
{
    size_t count = refinement->network->block_count * FOLDS_IN_BLOCK;
    Awq *awq = g_new(Awq, 1);
    *awq = (Awq){.refinement = refinement,
                 .folds = folds_find(refinement),
                 .findings = g_new0(AwqVectors, count),
                 .fold_count = count};
    for (size_t i = 0; i < count; i++)
        if (awq->folds[i].scaled)
            stack_scales(refinement, &awq->folds[i], &awq->findings[i]);
    /* A matrix is clipped after both its columns and its rows are scaled. */
    for (size_t i = 0; i < count; i++)
        if (awq->folds[i].rounded)
            stack_clipping(refinement, &awq->folds[i], &awq->findings[i]);
    return awq;
}

static void forget_work(Awq *awq)
{
    for (size_t i = 0; i < FOLDS_IN_BLOCK; i++)
        hessian_clear(&awq->hessians[i]);
    scratches_clear(&awq->scratches);
}

void awq_free(Awq *awq)
{
    if (!awq)
        return;
    forget_work(awq);
    g_free(awq->folds);
    g_free(awq->findings);
    g_free(awq);
}

void awq_add_cost(const Awq *awq, const Sequences *sequences, Forecast *forecast)
{
    double tokens = (double)(sequences->count * sequences->length);
    for (size_t i = 0; i < awq->fold_count; i++) {
        uint64_t square = awq->folds[i].columns * awq->folds[i].columns;
        if (i < FOLDS_IN_BLOCK)
            forecast->memory += square * sizeof(float);
        if (awq->folds[i].rounded)
            forecast->operations += HESSIAN_OPERATIONS * tokens * (double)square;
        for (size_t user = 0; user < MAX_USERS; user++)
            if (awq->findings[i].clipped[user])
                forecast->operations += awq_clipping_operations(awq->findings[i].clipped[user]);
    }
}

static bool see_inputs(void *context, const Inputs *inputs, GError **error)
{
    Awq *awq = context;
    size_t place = inputs->tap - TAP_QKV;
    return !awq->folds[inputs->block->index * FOLDS_IN_BLOCK + place].rounded ||
           hessian_add(&awq->hessians[place], inputs, awq->runtime, error);
}

static bool search_scales(Awq *awq, const Block *block, size_t index, GError **error)
{
    const AwqFold *fold = &awq->folds[index];
    Hessian *hessian = &awq->hessians[index % FOLDS_IN_BLOCK];
    if (fold->rounded && !hessian_finish(hessian))
        return refinement_refuse_not_finite(awq->refinement, error);
    if (!fold->scaled)
        return true;
    g_autofree float *of_channels = g_new0(float, fold->channels);
    g_autofree float *of_columns = g_new(float, fold->columns);
    ScaleSearch search = {awq->refinement, fold, block, hessian, awq->scratches, awq->runtime};
    if (!awq_search_scales(&search, of_channels, error))
        return false;
    for (size_t i = 0; i < fold->columns; i++)
        of_columns[i] = of_channels[fold_channel(fold, i)];
    hessian_divide(hessian, of_columns);
    return calib_store_write_vector(awq->findings[index].of_channels, of_channels, error) &&
           calib_store_write_vector(awq->findings[index].of_columns, of_columns, error);
}

static bool search_clipping(const Awq *awq, size_t index, GError **error)
{
    const AwqVectors *findings = &awq->findings[index];
    const Hessian *hessian = &awq->hessians[index % FOLDS_IN_BLOCK];
    g_autofree float *importance = findings->importance ? g_new(float, hessian->columns) : NULL;
    for (size_t i = 0; importance && i < hessian->columns; i++)
        importance[i] = hessian_diagonal(hessian, i);
    if (importance && !calib_store_write_vector(findings->importance, importance, error))
        return false;
    for (size_t user = 0; user < MAX_USERS; user++)
        if (findings->clipped[user] &&
            !awq_search_clipping(findings->clipped[user], hessian, importance, awq->scratches,
                                 awq->runtime, error))
            return false;
    return true;
}

/* Every block is fed by the unquantized model. */
static bool search_block(void *context, const Block *block, Activations *streams, TokenBatch *batch,
                         GError **error)
{
    Awq *awq = context;
    size_t first = block->index * FOLDS_IN_BLOCK;
    for (size_t i = 0; i < FOLDS_IN_BLOCK; i++)
        if (awq->folds[first + i].columns > 0 &&
            !hessian_start(&awq->hessians[i], awq->folds[first + i].columns, error))
            return false;
    Observer observer = {.see = see_inputs, .context = awq};
    if (!forward_block(block, streams, batch, &observer, TAP_NONE, awq->runtime, error))
        return false;
    for (size_t i = first; i < first + FOLDS_IN_BLOCK; i++)
        if (!search_scales(awq, block, i, error))
            return false;
    for (size_t i = first; i < first + FOLDS_IN_BLOCK; i++)
        if (!search_clipping(awq, i, error))
            return false;
    return true;
}

/* All that it finds is in the notebook. */
static GVariant *save_findings(void *context, GError **error)
{
    const Awq *awq = context;
    return calib_store_sync(awq->refinement->store, error) ? g_variant_new("()") : NULL;
}

bool awq_search(Awq *awq, const Calibration *calibration, GError **error)
{
    awq->runtime = &calibration->runtime;
    awq->scratches = scratches_new(awq->runtime->threads);
    bool done = walk_blocks(
        calibration, (BlockWalk){search_block, NULL, awq, "awq", save_findings, NULL}, error);
    forget_work(awq);
    return done;
}
