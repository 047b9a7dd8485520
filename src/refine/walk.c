#include "refine/walk.h"

bool walk_blocks(const Calibration *calibration, Walker walker, GError **error)
{
    const Network *network = calibration->network;
    const Runtime *runtime = &calibration->runtime;
    g_autoptr(Streams) streams = forward_embed(network, calibration->sequences, runtime, error);
    g_autoptr(TokenBatch) batch = streams ? forward_batch(network, streams, runtime, error) : NULL;
    if (!batch)
        return false;
    g_auto(Block) block = {0};
    for (size_t i = 0; i < network->block_count; i++)
        if (!block_read(&block, network, i, runtime, error) ||
            !walker.block(walker.context, &block, streams, batch, error))
            return false;
    return !walker.end || walker.end(walker.context, streams, batch, error);
}
