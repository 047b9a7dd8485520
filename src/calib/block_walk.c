#include "calib/block_walk.h"

/* The next block, and what the walk's `save` returned. */
#define WALK_STATE "(tv)"

bool block_walk_resumes(const Calibration *calibration, const char *name)
{
    return calib_checkpoint_exists(&(CalibCheckpoint){calibration, .name = name});
}

static bool resume(CalibCheckpoint *checkpoint, const BlockWalk *walk, guint64 *next,
                   GError **error)
{
    const Calibration *calibration = checkpoint->calibration;
    g_autoptr(GVariant) state = calib_checkpoint_load(checkpoint, WALK_STATE, error);
    g_autoptr(GVariant) found = NULL;
    if (!state)
        return false;
    g_variant_get(state, WALK_STATE, next, &found);
    if (*next > network_calibrated_blocks(calibration->network) ||
        (walk->load && !walk->load(walk->context, found)))
        return calib_checkpoint_refuse(checkpoint, error);
    progress_tell(calibration->runtime.progress,
                  text_short("Calibration keeps %zu finished of %zu blocks", (size_t)*next,
                             network_calibrated_blocks(calibration->network))
                      .text);
    return true;
}

static bool finish_model(const BlockWalk *walk, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(walk->models); i++)
        if (walk->models[i] && !forward_finish(walk->models[i], error))
            return false;
    return !walk->output || walk->output(walk->context, error);
}

bool block_walk(const Calibration *calibration, BlockWalk walk, GError **error)
{
    const Network *network = calibration->network;
    const Runtime *runtime = &calibration->runtime;
    ModelRun *first = walk.models[0], *second = walk.models[1];
    if (!first->state && !model_run_start(first, network, calibration->sequences, NULL,
                                          PASS_FORWARD, runtime, error))
        return false;
    CalibCheckpoint checkpoint = {calibration, walk.name,
                                  .states = {first->state, second ? second->state : NULL},
                                  walk.warnings, walk.first_warning};
    guint64 next = 0;
    if (calib_checkpoint_exists(&checkpoint) && !resume(&checkpoint, &walk, &next, error))
        return false;

    while (next < network_calibrated_blocks(network)) {
        if (next == network->block_count && !finish_model(&walk, error))
            return false;
        const Graph *graph = &network->blocks[next++];
        if (!block_read(&first->block, graph, runtime, error) ||
            (second && !block_read(&second->block, graph, runtime, error)) ||
            !walk.block(walk.context, graph, error))
            return false;
        if (!calib_checkpoint_is_due(&checkpoint))
            continue;
        GVariant *found = walk.save(walk.context, error);
        if (!found ||
            !calib_checkpoint_save(&checkpoint, g_variant_new(WALK_STATE, next, found), error))
            return false;
    }
    return network->has_head || !walk.output || finish_model(&walk, error);
}
