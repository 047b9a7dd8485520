/* The current plan under every preset of its format, and under every type used alone, with its size
 * and error. On a very large model they take a while, so they are worked out a little at a time. */
#pragma once

#include "tui/workspace.h"

typedef struct {
    GPtrArray *snapshots; /* in order of size */
    GArray *wishes;       /* for their errors; NULL until all are laid out */

    unsigned model_version, plan_version, figures_version;
    Plan *basis;     /* the plan without its type */
    size_t laid_out; /* of the candidates */
    size_t next;     /* the snapshot to measure */
    size_t stale;    /* how many still need it */
} Alternatives;

void alternatives_start(Alternatives *alternatives);
void alternatives_clear(Alternatives *alternatives);

/* Works for a few milliseconds; false if more remains. In a hurry, it starts nothing that could
 * take longer. */
bool alternatives_update(Alternatives *alternatives, const Workspace *workspace, bool hurried);

static inline const Snapshot *alternatives_at(const Alternatives *alternatives, int index)
{
    return alternatives->snapshots->pdata[index];
}

/* The best choice that is no larger and has no more error than this one; NULL if there is none. */
const Snapshot *alternatives_better(const Alternatives *alternatives, const Snapshot *snapshot);

/* The one that gives every tensor the type that the current plan does, or -1. */
int alternatives_current(const Alternatives *alternatives, const Workspace *workspace);
