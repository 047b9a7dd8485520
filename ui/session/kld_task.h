/* Measures plans' KL divergence on a thread of its own, one at a time, and keeps the readings. */
#pragma once

#include "job/quick_kld.h"
#include "session/snapshot.h"
#include "session/task.h"

typedef struct {
    Snapshot *snapshot;
    KldResult divergence;
} KldReading;

typedef struct {
    GPtrArray *readings; /* of the open model, the latest last */
    KldReading *pending; /* NULL unless the thread is running */
    BackgroundTask background;
    QuickKldCache cache; /* the thread's while it runs */
    bool outdated;       /* the ground is another model's */
    unsigned threads;
} KldTask;

KldTask *kld_task_new(unsigned threads, int wake_descriptor);
void kld_task_free(KldTask *task);

/* Only when none is pending. */
bool kld_task_start(KldTask *task, const Layout *layout, NmseEstimate weight_error, GError **error);
/* Never waits. True once for each start, when the errand says how it went. */
bool kld_task_collect(KldTask *task);
/* For another model: drops the readings, and cancels any that is pending. */
void kld_task_forget(KldTask *task);

/* The reading of a plan that gives the same weights, or NULL. */
const KldReading *kld_task_find(const KldTask *task, const Snapshot *snapshot);

static inline const KldReading *kld_task_latest(const KldTask *task)
{
    return task->readings->len ? task->readings->pdata[task->readings->len - 1] : NULL;
}
