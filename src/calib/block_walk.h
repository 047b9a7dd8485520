/* Takes a measurement or a method through a model, with one block in memory at a time. It saves
 * checkpoints between blocks, and resumes from the last. */
#pragma once

#include "calib/checkpoint.h"
#include "nn/forward.h"

typedef struct {
    const char *name; /* of its checkpoint */
    /* The models that go through the blocks. The second may be NULL. The walk starts the first,
     * unless the caller has. */
    ModelRun *models[MAX_CHECKPOINT_STATES];
    /* Is called once each model has read the block, and takes their hidden states through it. */
    bool (*block)(void *context, const Graph *graph, GError **error);
    /* Returns what has been found so far, as a floating value, having synced any file of it. */
    GVariant *(*save)(void *context, GError **error);
    /* Takes that back, unless it makes no sense. It may be NULL. */
    bool (*load)(void *context, GVariant *found);
    void *context;
    GPtrArray *warnings; /* NULL, or to keep in the checkpoint from `first_warning` on */
    guint first_warning;
    /* NULL, or is called after the final norm, before a multi-token head replaces its result. */
    bool (*output)(void *context, GError **error);
} BlockWalk;

/* Whether the walk of that name will resume from a checkpoint. */
bool block_walk_resumes(const Calibration *calibration, const char *name);
bool block_walk(const Calibration *calibration, BlockWalk walk, GError **error);
