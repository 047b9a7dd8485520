#include "session/kld_task.h"

#include <string.h>

static void reading_free(void *pointer)
{
    KldReading *reading = pointer;
    snapshot_free(reading->snapshot);
    g_free(reading);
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
    task->readings = g_ptr_array_new_with_free_func(reading_free);
    task->threads = threads;
    task_prepare(&task->background, measure, task, wake_descriptor);
    return task;
}

void kld_task_free(KldTask *task)
{
    task_clear(&task->background);
    g_clear_pointer(&task->pending, reading_free);
    quick_kld_cache_clear(&task->cache);
    g_ptr_array_unref(task->readings);
    g_free(task);
}

bool kld_task_start(KldTask *task, const Layout *layout, NmseEstimate weight_error, GError **error)
{
    task->pending = g_new0(KldReading, 1);
    task->pending->snapshot = snapshot_new(layout);
    task->pending->snapshot->error = weight_error;
    if (!task_start(&task->background, error))
        g_clear_pointer(&task->pending, reading_free);
    return task->pending != NULL;
}

bool kld_task_collect(KldTask *task)
{
    if (!task_collect(&task->background))
        return false;
    if (task->background.error)
        g_clear_pointer(&task->pending, reading_free);
    else
        g_ptr_array_add(task->readings, g_steal_pointer(&task->pending));
    if (task->outdated)
        kld_task_forget(task);
    return true;
}

void kld_task_forget(KldTask *task)
{
    g_ptr_array_set_size(task->readings, 0);
    task->background.progress.cancelled = true;
    task->outdated = task->pending != NULL;
    if (!task->pending)
        quick_kld_cache_clear(&task->cache);
}

const KldReading *kld_task_find(const KldTask *task, const Snapshot *snapshot)
{
    for (guint i = 0; i < task->readings->len; i++) {
        const KldReading *reading = task->readings->pdata[i];
        if (snapshot_same_method(reading->snapshot, snapshot) &&
            memcmp(reading->snapshot->slots, snapshot->slots, snapshot->count) == 0)
            return reading;
    }
    return NULL;
}
