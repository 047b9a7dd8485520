/* Takes a search through a model, with one block in memory at a time. */
#pragma once

#include "measure/calibration.h"
#include "runtime/forward.h"

typedef struct {
    /* Gets the streams that enter the block, and moves them on with forward_block. */
    bool (*block)(void *context, const Block *block, Streams *streams, TokenBatch *batch,
                  GError **error);
    /* Gets those that leave the last. It may be NULL. */
    bool (*end)(void *context, Streams *streams, TokenBatch *batch, GError **error);
    void *context;
} Walker;

bool walk_blocks(const Calibration *calibration, Walker walker, GError **error);
