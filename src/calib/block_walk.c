#include "calib/block_walk.h"

#include "calib/checkpoint.h"

void walk_tell_resumed(const Calibration *calibration, size_t next)
{
    progress_tell(calibration->runtime.progress,
                  text_short("Calibration keeps %zu finished of %zu blocks", next,
                             calibration->network->block_count)
                      .text);
}

static bool resume(Bookmark *bookmark, const Walker *walker, guint64 *next, GError **error)
{
    g_autoptr(GVariant) state = bookmark_load(bookmark, "(tv)", error);
    g_autoptr(GVariant) found = NULL;
    if (!state)
        return false;
    g_variant_get(state, "(tv)", next, &found);
    if (*next > bookmark->calibration->network->block_count ||
        (walker->load && !walker->load(walker->context, found)))
        return bookmark_refuse(bookmark, error);
    walk_tell_resumed(bookmark->calibration, *next);
    return true;
}

static bool keep_place(Bookmark *bookmark, const Walker *walker, guint64 next, GError **error)
{
    if (!bookmark_is_due(bookmark))
        return true;
    GVariant *found = walker->save(walker->context, error);
    return found && bookmark_save(bookmark, g_variant_new("(tv)", next, found), error);
}

bool walk_blocks(const Calibration *calibration, Walker walker, GError **error)
{
    const Network *network = calibration->network;
    const Runtime *runtime = &calibration->runtime;
    g_autoptr(Streams) streams = forward_embed(network, calibration->sequences, runtime, error);
    g_autoptr(TokenBatch) batch = streams ? forward_batch(network, streams, runtime, error) : NULL;
    Bookmark bookmark = {calibration, walker.name, .streams = {streams}};
    guint64 first = 0;
    if (!batch || (bookmark_exists(&bookmark) && !resume(&bookmark, &walker, &first, error)))
        return false;
    g_auto(Block) block = {0};
    for (size_t i = first; i < network->block_count; i++)
        if (!block_read(&block, network, i, runtime, error) ||
            !walker.block(walker.context, &block, streams, batch, error) ||
            !keep_place(&bookmark, &walker, i + 1, error))
            return false;
    return !walker.end || walker.end(walker.context, streams, batch, error);
}
