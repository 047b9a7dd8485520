#include "session/task.h"

#include "hub/watch.h"

#include <string.h>

void task_init(BackgroundTask *task, TaskKind kind, void (*work)(void *context), void *context,
               int wake_descriptor)
{
    *task = (BackgroundTask){.messages = g_ptr_array_new_with_free_func(g_free),
                             .warnings = warnings_new(),
                             .inbox = g_ptr_array_new_with_free_func(g_free),
                             .kind = kind,
                             .work = work,
                             .context = context,
                             .wake_descriptor = wake_descriptor};
    pthread_mutex_init(&task->lock, NULL);
}

void task_clear(BackgroundTask *task)
{
    task->progress.cancelled = true;
    if (task->running)
        pthread_join(task->thread, NULL);
    pthread_mutex_destroy(&task->lock);
    g_ptr_array_unref(task->messages);
    g_ptr_array_unref(task->inbox);
    g_ptr_array_unref(task->warnings);
    g_clear_error(&task->error);
}

static void post(BackgroundTask *task, const char *text, bool is_warning)
{
    size_t size = strlen(text) + 1;
    TaskMessage *message = g_malloc(sizeof *message + size);
    message->is_warning = is_warning;
    memcpy(message->text, text, size);
    pthread_mutex_lock(&task->lock);
    g_ptr_array_add(task->inbox, message);
    pthread_mutex_unlock(&task->lock);
}

static void post_line(const char *line, void *task)
{
    post(task, line, false);
}

void task_post_warnings(void *task)
{
    const GPtrArray *warnings = ((BackgroundTask *)task)->warnings;
    for (guint i = 0; i < warnings->len; i++)
        post(task, warning_at(warnings, i)->text, true);
}

const char *task_read_messages(BackgroundTask *task)
{
    TaskMessage *last = NULL;
    pthread_mutex_lock(&task->lock);
    while (task->inbox->len > 0) {
        last = g_ptr_array_steal_index(task->inbox, 0);
        g_ptr_array_add(task->messages, last);
    }
    pthread_mutex_unlock(&task->lock);
    return last ? last->text : NULL;
}

static void *run(void *argument)
{
    BackgroundTask *task = argument;
    if (task->kind == TASK_MEASUREMENT) {
        workers_lower_priority();
        hub_set_watcher(&task->progress);
    }
    task->work(task->context);
    task->finished = true;
    workers_wake(task->wake_descriptor);
    return NULL;
}

bool task_start(BackgroundTask *task, GError **error)
{
    if (task->finished) {
        g_clear_error(&task->error);
        g_ptr_array_set_size(task->warnings, 0);
        g_ptr_array_set_size(task->messages, 0);
    }
    task->progress = (Progress){.tell = post_line, .context = task};
    task->stopwatch = (Stopwatch){0};
    task->finished = false;
    task->running = workers_start_background(&task->thread, run, task, error);
    return task->running;
}

bool task_collect(BackgroundTask *task)
{
    if (!task->running || !task->finished)
        return false;
    pthread_join(task->thread, NULL);
    task->running = false;
    task_read_messages(task);
    if (task->kind == TASK_MEASUREMENT && task->progress.cancelled && !task->error)
        status_cancel(&task->error);
    return true;
}
