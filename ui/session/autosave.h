/* Keeps an unsaved plan on disk, so that it outlives a hang-up or a crash. A draft is an ordinary
 * manifest, named for its model, and locked while its planner runs. */
#pragma once

#include "session/workspace.h"

/* All zeros is one that has not been written. */
typedef struct {
    Input *file; /* which holds the lock */

    unsigned plan_version; /* that it was last asked to follow */
    gint64 due;            /* in milliseconds; 0 when it is up to date */
} Autosave;

/* Follows the plan a little behind, so that the disk never holds up a key. `wait` is set to the
 * milliseconds until it should be called again, or -1. */
bool autosave_follow(Autosave *autosave, const Workspace *workspace, int *wait, GError **error);
bool autosave_write(Autosave *autosave, const Workspace *workspace, GError **error);
void autosave_discard(Autosave *autosave);

/* Lets go of it, and leaves the file. */
void autosave_release(Autosave *autosave);

/* The path of the newest draft of this plan's model that an ended process left, or NULL. */
char *autosave_find_orphan(const Plan *plan);

/* The models that have such a draft, in a new array. */
GPtrArray *autosave_orphaned_models(void);

/* A draft, as a change to the plan. */
Plan *autosave_read(const char *path, const Plan *plan, GError **error);
