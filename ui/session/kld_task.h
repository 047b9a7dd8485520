/* Measures plans' KL divergence in the background, one at a time, and keeps the results. */
#pragma once

#include "job/quick_kld.h"
#include "session/snapshot.h"
#include "session/task.h"

typedef struct {
    Snapshot *snapshot;
    KldResult divergence;
} KldMeasurement;

typedef struct {
    GPtrArray *results;      /* of the open model, the latest last */
    KldMeasurement *pending; /* NULL unless the thread is running */
    BackgroundTask background;
    QuickKldCache cache; /* the thread's while it runs */
    bool outdated;       /* the pending measurement and the cache are another model's */
    unsigned threads;
} KldTask;

KldTask *kld_task_new(unsigned threads, int wake_descriptor);
void kld_task_free(KldTask *task);

/* No measurement may be pending. */
bool kld_task_start(KldTask *task, const Layout *layout, NmseEstimate weight_error, GError **error);
/* As task_collect, and keeps the result. */
bool kld_task_collect(KldTask *task);
/* For another model: drops the results, and cancels any that is pending. */
void kld_task_forget(KldTask *task);

/* The measurement of a plan that gives the same weights, or NULL. */
const KldMeasurement *kld_task_find(const KldTask *task, const Snapshot *snapshot);

static inline const KldMeasurement *kld_task_latest(const KldTask *task)
{
    return task->results->len ? task->results->pdata[task->results->len - 1] : NULL;
}
