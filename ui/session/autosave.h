/* Keeps an unsaved plan on disk, so that it outlives a hang-up or a crash. An autosave is an
 * ordinary manifest, named for its model, and locked while its planner runs. */
#pragma once

#include "session/workspace.h"

/* Starts as all zeros. */
typedef struct {
    Input *file; /* which holds the lock */

    unsigned plan_version; /* at the latest autosave_follow */
    gint64 due;            /* in milliseconds; 0 when it is up to date */
} Autosave;

/* Follows the plan a little behind, so that the disk never holds up a key. `wait` is set to the
 * milliseconds until it should be called again, or -1. */
bool autosave_follow(Autosave *autosave, const Workspace *workspace, int *wait, GError **error);
bool autosave_write(Autosave *autosave, const Workspace *workspace, GError **error);
void autosave_discard(Autosave *autosave);

/* Unlocks the file, and leaves it on disk. */
void autosave_release(Autosave *autosave);

/* The path of the newest autosave of this plan's model that an ended process left, or NULL. */
char *autosave_find_orphan(const Plan *plan);

/* The models that have such an autosave, in a new array. */
GPtrArray *autosave_orphaned_models(void);

/* The autosaved plan, with the model named as `plan` names it. */
Plan *autosave_read(const char *path, const Plan *plan, GError **error);
