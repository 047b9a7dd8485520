/* Measures one kind of costs in the background, and keeps them for the plans that they serve. */
#pragma once

#include "job/job.h"
#include "session/task.h"

typedef enum {
    LOOKUP_NONE,
    LOOKUP_CACHE, /* from the cache, or not at all */
    LOOKUP_MEASURE
} CostLookup;

typedef struct {
    CostKind kind;
    GPtrArray *found; /* of Costs, the latest last */
    BackgroundTask background;
    unsigned threads;
    bool asked; /* the user has asked for a measurement, which starts once the thread is free */

    /* The latest start. `key` has no values, and only says which plans the result will serve. */
    Costs *key;
    CostLookup lookup;
    Plan *plan;
    Costs *result; /* the thread's while it runs */
} CostTask;

CostTask *cost_task_new(CostKind kind, unsigned threads, int wake_descriptor);
void cost_task_free(CostTask *task);

/* The background task must not be running. */
bool cost_task_start(CostTask *task, const Layout *layout, CostLookup lookup, GError **error);
/* As task_collect, and keeps the result. */
bool cost_task_collect(CostTask *task);
/* Cancels the latest start, and acts as if there had been none. */
void cost_task_abandon(CostTask *task);
/* For another model: abandons the latest start, and drops what was found. */
void cost_task_forget(CostTask *task);

/* The costs that serve a plan, or NULL. */
const Costs *cost_task_find(const CostTask *task, const Catalog *catalog, const Plan *plan);

/* Whether there is work under way that the user should see. */
static inline bool cost_task_is_measuring(const CostTask *task)
{
    return task->background.running && task->key && task->lookup == LOOKUP_MEASURE;
}
