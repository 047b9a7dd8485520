/* The current plan under every preset of its format, under every type used alone and, once costs
 * are known, under a row of budgets. On a very large model they take a while, so they are worked
 * out a little at a time. */
#pragma once

#include "session/workspace.h"

typedef struct {
    GPtrArray *snapshots; /* in order of size */
    GArray *requests;     /* for their errors; NULL until all are laid out */

    unsigned model_version, plan_version, errors_version;
    Plan *basis;     /* the plan without its type and its budget */
    Plan *mix_basis; /* with its type, to give budgets to; NULL while there are no mixes */
    bool predicted;  /* the sensitivity was known */
    size_t laid_out; /* of the candidates */
    size_t next;     /* the snapshot to measure */
    size_t stale;    /* how many still need it */
} Alternatives;

void alternatives_start(Alternatives *alternatives);
void alternatives_clear(Alternatives *alternatives);

/* Works for a few milliseconds; false if more remains. If a key waits for the frame, starts
 * nothing that could take longer. */
bool alternatives_update(Alternatives *alternatives, Workspace *workspace, bool key_waits);
/* Lays out the rest now, unless the model is so large that a key would wait for it. */
void alternatives_complete(Alternatives *alternatives, Workspace *workspace);

static inline const Snapshot *alternatives_at(const Alternatives *alternatives, int index)
{
    return alternatives->snapshots->pdata[index];
}

static inline bool alternatives_is_mix(const Snapshot *snapshot)
{
    return plan_budget(snapshot->plan) != OPTION_COUNT;
}

/* The best preset that is no larger than this preset, and has no more predicted KL divergence, or
 * else error; NULL if there is none. */
const Snapshot *alternatives_better(const Alternatives *alternatives, const Snapshot *snapshot);

/* The index of the alternative that gives every tensor the type that the current plan does, or -1.
 */
int alternatives_current(const Alternatives *alternatives, const Workspace *workspace);
