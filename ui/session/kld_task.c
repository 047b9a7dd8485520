#include "session/kld_task.h"

#include <string.h>

static void measurement_free(void *pointer)
{
    KldMeasurement *result = pointer;
    snapshot_free(result->snapshot);
    g_free(result);
}

static void measure(void *argument)
{
    KldTask *task = argument;
    BackgroundTask *background = &task->background;
    quick_kld_measure(&task->cache, task->pending->snapshot->plan, task->threads,
                      &background->progress, &task->pending->divergence, background->warnings,
                      &background->error);
}

KldTask *kld_task_new(unsigned threads, int wake_descriptor)
{
    KldTask *task = g_new0(KldTask, 1);
    task->results = g_ptr_array_new_with_free_func(measurement_free);
    task->threads = threads;
    task_init(&task->background, TASK_MEASUREMENT, measure, task, wake_descriptor);
    return task;
}

void kld_task_free(KldTask *task)
{
    task_clear(&task->background);
    g_clear_pointer(&task->pending, measurement_free);
    quick_kld_cache_clear(&task->cache);
    g_ptr_array_unref(task->results);
    g_free(task);
}

bool kld_task_start(KldTask *task, const Layout *layout, NmseEstimate weight_error, GError **error)
{
    task->pending = g_new0(KldMeasurement, 1);
    task->pending->snapshot = snapshot_new(layout);
    task->pending->snapshot->error = weight_error;
    if (!task_start(&task->background, error))
        g_clear_pointer(&task->pending, measurement_free);
    return task->pending != NULL;
}

bool kld_task_collect(KldTask *task)
{
    if (!task_collect(&task->background))
        return false;
    if (task->background.error)
        g_clear_pointer(&task->pending, measurement_free);
    else
        g_ptr_array_add(task->results, g_steal_pointer(&task->pending));
    if (task->outdated)
        kld_task_forget(task);
    return true;
}

void kld_task_forget(KldTask *task)
{
    g_ptr_array_set_size(task->results, 0);
    task->background.progress.cancelled = true;
    task->outdated = task->pending != NULL;
    if (!task->pending)
        quick_kld_cache_clear(&task->cache);
}

const KldMeasurement *kld_task_find(const KldTask *task, const Snapshot *snapshot)
{
    for (guint i = 0; i < task->results->len; i++) {
        const KldMeasurement *result = task->results->pdata[i];
        if (snapshot_same_method(result->snapshot, snapshot) &&
            memcmp(result->snapshot->slots, snapshot->slots, snapshot->count) == 0)
            return result;
    }
    return NULL;
}
