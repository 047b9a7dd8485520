#include "session/task.h"

#include "hub/watch.h"

void task_prepare(BackgroundTask *task, void (*work)(void *context), void *context,
                  int wake_descriptor)
{
    *task = (BackgroundTask){.warnings = warnings_new(),
                             .work = work,
                             .context = context,
                             .wake_descriptor = wake_descriptor};
}

void task_clear(BackgroundTask *task)
{
    task->progress.cancelled = true;
    if (task->running)
        pthread_join(task->thread, NULL);
    g_ptr_array_unref(task->warnings);
    g_clear_error(&task->error);
    g_free(task->told);
}

static void tell(const char *line, void *context)
{
    g_free(atomic_exchange(&((BackgroundTask *)context)->told, g_strdup(line)));
}

static void *run(void *argument)
{
    BackgroundTask *task = argument;
    workers_lower_priority();
    hub_set_watcher(&task->progress);
    task->work(task->context);
    task->finished = true;
    workers_wake(task->wake_descriptor);
    return NULL;
}

bool task_start(BackgroundTask *task, GError **error)
{
    g_clear_error(&task->error);
    g_ptr_array_set_size(task->warnings, 0);
    task->progress = (Progress){.tell = tell, .context = task};
    task->stopwatch = (Stopwatch){0};
    task->finished = false;
    return task->running = workers_start_background(&task->thread, run, task, error);
}

bool task_collect(BackgroundTask *task)
{
    if (!task->running || !task->finished)
        return false;
    pthread_join(task->thread, NULL);
    task->running = false;
    if (task->progress.cancelled && !task->error)
        status_cancel(&task->error);
    return true;
}
