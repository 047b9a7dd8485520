#include "calib/block_walk.h"

#include "calib/checkpoint.h"

void walk_tell_resumed(const Calibration *calibration, size_t next)
{
    progress_tell(calibration->runtime.progress,
                  text_short("Calibration keeps %zu finished of %zu blocks", next,
                             calibration->network->block_count)
                      .text);
}

static bool resume(CalibCheckpoint *checkpoint, const BlockWalk *walker, guint64 *next,
                   GError **error)
{
    g_autoptr(GVariant) state = calib_checkpoint_load(checkpoint, "(tv)", error);
    g_autoptr(GVariant) found = NULL;
    if (!state)
        return false;
    g_variant_get(state, "(tv)", next, &found);
    if (*next > checkpoint->calibration->network->block_count ||
        (walker->load && !walker->load(walker->context, found)))
        return calib_checkpoint_refuse(checkpoint, error);
    walk_tell_resumed(checkpoint->calibration, *next);
    return true;
}

static bool keep_place(CalibCheckpoint *checkpoint, const BlockWalk *walker, guint64 next,
                       GError **error)
{
    if (!calib_checkpoint_is_due(checkpoint))
        return true;
    GVariant *found = walker->save(walker->context, error);
    return found && calib_checkpoint_save(checkpoint, g_variant_new("(tv)", next, found), error);
}

bool walk_blocks(const Calibration *calibration, BlockWalk walker, GError **error)
{
    const Network *network = calibration->network;
    const Runtime *runtime = &calibration->runtime;
    g_autoptr(Activations) streams = forward_embed(network, calibration->sequences, runtime, error);
    g_autoptr(TokenBatch) batch = streams ? forward_batch(network, streams, runtime, error) : NULL;
    CalibCheckpoint checkpoint = {calibration, walker.name, .streams = {streams}};
    guint64 first = 0;
    if (!batch ||
        (calib_checkpoint_exists(&checkpoint) && !resume(&checkpoint, &walker, &first, error)))
        return false;
    g_auto(Block) block = {0};
    for (size_t i = first; i < network->block_count; i++)
        if (!block_read(&block, network, i, runtime, error) ||
            !walker.block(walker.context, &block, streams, batch, error) ||
            !keep_place(&checkpoint, &walker, i + 1, error))
            return false;
    return !walker.end || walker.end(walker.context, streams, batch, error);
}
