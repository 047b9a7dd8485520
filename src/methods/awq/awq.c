#include "methods/awq/awq.h"

#include "calib/block_walk.h"
#include "methods/awq/clipping.h"
#include "methods/awq/scales.h"
#include "model/architecture.h"

typedef struct {
    Refinement *refinement;
    AwqFold **folds; /* by block, then by group, and ended by one without a group */
    size_t block_count;

    /* While it runs. */
    ModelRun model;
    Scratch *scratches; /* for each thread */
} Awq;

static void stack_clipping(Refinement *refinement, AwqFold *fold)
{
    if (refinement->export.format->takes_importance)
        fold->importance = refinement_keep(
            refinement, calib_store_new_vector(refinement->store, fold->group->input->width));
    for (size_t i = 0; i < fold->group->count; i++) {
        if (!refinement_is_quantized(refinement, fold->tensors[i]))
            continue;
        ExportTensor *tensor = &refinement->export.tensors[fold->tensors[i]];
        View *clipped = view_new_clipped(
            tensor->view, refinement_storage(refinement, fold->tensors[i]), refinement->store);
        tensor->importance = fold->importance;
        if (clipped)
            tensor->view = fold->clipped[i] = refinement_keep(refinement, clipped);
    }
}

void *awq_prepare(Refinement *refinement)
{
    const Network *network = refinement->network;
    g_autofree char *name = gguf_get_string(network->export->metadata, "general.architecture");
    g_autoptr(json_t) description = architecture_describe(network->export->model, name);
    Awq *awq = g_new(Awq, 1);
    *awq = (Awq){refinement, g_new(AwqFold *, network_calibrated_blocks(network)),
                 .block_count = network_calibrated_blocks(network)};
    for (size_t block = 0; block < network_calibrated_blocks(network); block++) {
        const Graph *graph = &network->blocks[block];
        AwqFold *folds = awq->folds[block] = g_new0(AwqFold, graph->group_count + 1);
        for (size_t i = 0; i < graph->group_count; i++)
            awq_fold_start(&folds[i], refinement, &graph->groups[i], description);
        /* A matrix is clipped after both its columns and its rows are scaled. */
        for (size_t i = 0; i < graph->group_count; i++)
            if (folds[i].quantized)
                stack_clipping(refinement, &folds[i]);
    }
    return awq;
}

void awq_free(void *state)
{
    Awq *awq = state;
    for (size_t block = 0; block < awq->block_count; block++) {
        for (AwqFold *fold = awq->folds[block]; fold->group; fold++) {
            hessian_clear(&fold->hessian);
            g_free(fold->source.channel_of);
        }
        g_free(awq->folds[block]);
    }
    g_free(awq->folds);
    g_free(awq);
}

unsigned awq_add_cost(const void *state, const Calibration *calibration, Forecast *forecast)
{
    const Awq *awq = state;
    double tokens = (double)(calibration->sequences->count * calibration->sequences->length);
    uint64_t largest = 0;
    forecast->operations += calibration_forecast(calibration).operations;
    for (size_t block = 0; block < awq->block_count; block++) {
        uint64_t elements = 0;
        for (const AwqFold *fold = awq->folds[block]; fold->group; fold++) {
            elements += fold->quantized ? fold->group->input->width * fold->group->input->width : 0;
            for (size_t i = 0; i < fold->group->count; i++)
                if (fold->clipped[i])
                    forecast->operations += awq_clipping_operations(fold->clipped[i]);
        }
        forecast->operations += HESSIAN_OPERATIONS * tokens * (double)elements;
        largest = MAX(largest, elements);
    }
    forecast->memory += largest * sizeof(float);
    return 1;
}

static bool add_inputs(void *context, const GroupInputs *inputs, GError **error)
{
    Awq *awq = context;
    AwqFold *fold = &awq->folds[inputs->block->graph->block][inputs->group->index];
    return !fold->quantized || hessian_add(&fold->hessian, inputs->values, inputs->rows,
                                           awq->model.pass->runtime, error);
}

/* Afterwards the fold's Hessian is that of the scaled inputs. */
static bool search_scales(Awq *awq, AwqFold *fold, GError **error)
{
    size_t columns = fold->group->input->width;
    g_autofree float *of_channels = g_new0(float, fold->source.channels);
    g_autofree float *of_columns = g_new(float, columns);
    ScaleSearch search = {awq->refinement, fold, &awq->model.block, awq->scratches,
                          awq->model.pass->runtime};
    if (!awq_search_scales(&search, of_channels, error))
        return false;
    for (size_t i = 0; i < columns; i++)
        of_columns[i] = of_channels[fold->source.channel_of[i]];
    hessian_divide(&fold->hessian, of_columns);
    return calib_store_write_vector(fold->channel_scales, of_channels, error) &&
           calib_store_write_vector(fold->column_scales, of_columns, error);
}

static bool search_clipping(const Awq *awq, const AwqFold *fold, GError **error)
{
    const Hessian *hessian = &fold->hessian;
    g_autofree float *importance = fold->importance ? g_new(float, hessian->columns) : NULL;
    for (size_t i = 0; importance && i < hessian->columns; i++)
        importance[i] = hessian_diagonal(hessian, i);
    if (importance && !calib_store_write_vector(fold->importance, importance, error))
        return false;
    for (size_t i = 0; i < fold->group->count; i++)
        if (fold->clipped[i] &&
            !awq_search_clipping(fold->clipped[i], hessian, importance, awq->scratches,
                                 awq->model.pass->runtime, error))
            return false;
    return true;
}

static bool search_block(void *context, const Graph *graph, GError **error)
{
    Awq *awq = context;
    AwqFold *folds = awq->folds[graph->block];
    for (AwqFold *fold = folds; fold->group; fold++)
        if (fold->quantized && !hessian_start(&fold->hessian, fold->group->input->width, error))
            return false;
    if (!forward_block(&awq->model, &(InputObserver){add_inputs, awq}, error))
        return false;
    for (AwqFold *fold = folds; fold->group; fold++) {
        if (fold->quantized && !hessian_finish(&fold->hessian))
            return refinement_refuse_not_finite(awq->refinement, error);
        if (fold->scaled && !search_scales(awq, fold, error))
            return false;
    }
    for (AwqFold *fold = folds; fold->group; fold++) {
        if (!search_clipping(awq, fold, error))
            return false;
        hessian_clear(&fold->hessian);
    }
    return true;
}

/* All that it finds is in the store. */
static GVariant *sync_store(void *context, GError **error)
{
    const Awq *awq = context;
    return calib_store_sync(awq->refinement->store, error) ? g_variant_new("()") : NULL;
}

bool awq_run(void *state, const Calibration *calibration, GPtrArray *warnings G_GNUC_UNUSED,
             GError **error)
{
    Awq *awq = state;
    awq->scratches = g_new0(Scratch, calibration->runtime.threads);
    BlockWalk walk = {"awq", {&awq->model}, search_block, sync_store, .context = awq};
    bool done = block_walk(calibration, walk, error);
    model_run_clear(&awq->model);
    for (unsigned i = 0; i < calibration->runtime.threads; i++)
        scratch_clear(&awq->scratches[i]);
    g_free(awq->scratches);
    return done;
}
