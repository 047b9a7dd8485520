/* Takes a measurement or a search through a model, with one block in memory at a time. */
#pragma once

#include "calib/calibration.h"
#include "nn/forward.h"

typedef struct {
    /* Gets the streams that enter the block, and moves them on with forward_block. */
    bool (*block)(void *context, const Block *block, Activations *streams, TokenBatch *batch,
                  GError **error);
    /* Gets those that leave the last. It may be NULL. */
    bool (*end)(void *context, Activations *streams, TokenBatch *batch, GError **error);
    void *context;

    /* For its bookmark. `save` returns what it has found so far, as a floating value, having synced
     * what it keeps on disk. `load` takes that back, unless it makes no sense; it may be NULL. */
    const char *name;
    GVariant *(*save)(void *context, GError **error);
    bool (*load)(void *context, GVariant *found);
} BlockWalk;

bool walk_blocks(const Calibration *calibration, BlockWalk walker, GError **error);

/* Tells that a bookmark spares the blocks before `next`. */
void walk_tell_resumed(const Calibration *calibration, size_t next);
