#include "hub/watch.h"

#include "base/workers.h"

enum { POLL_MICROSECONDS = 20000 };

static _Thread_local Progress *watcher, unwatched;

void hub_set_watcher(Progress *progress)
{
    watcher = progress;
}

Progress *hub_watcher(void)
{
    return watcher ? watcher : &unwatched;
}

bool hub_report_progress(Progress *progress, GError **error)
{
    if (progress->report)
        progress->report(progress, progress->context);
    return !progress->cancelled || status_cancel(error);
}

bool hub_wait(Progress *progress, double seconds, const char *waiting_for, GError **error)
{
    gint64 end = g_get_monotonic_time() + (gint64)(seconds * G_USEC_PER_SEC);
    progress->waiting_for = waiting_for;
    while (hub_report_progress(progress, NULL) && g_get_monotonic_time() < end)
        g_usleep(POLL_MICROSECONDS);
    progress->waiting_for = NULL;
    return !progress->cancelled || status_cancel(error);
}

typedef struct {
    HubTask *run;
    void *context;
    size_t count;
    atomic_size_t next;
    Progress progress;
    _Atomic(GError *) error; /* the first, which cancels the rest */
    GAsyncQueue *finished;   /* each thread adds to it as it ends */
} HubTaskGroup;

static void *work(void *argument)
{
    HubTaskGroup *group = argument;
    hub_set_watcher(&group->progress);
    while (!group->progress.cancelled) {
        size_t task = group->next++;
        if (task >= group->count)
            break;
        GError *error = NULL, *none = NULL;
        if (group->run(group->context, task, &error))
            continue;
        if (!atomic_compare_exchange_strong(&group->error, &none, error))
            g_error_free(error);
        group->progress.cancelled = true;
    }
    g_async_queue_push(group->finished, group);
    return NULL;
}

/* Copies the tasks' progress to the caller's, and its cancellation to theirs, until all threads
 * have ended. */
static void watch(HubTaskGroup *group, unsigned threads, Progress *progress)
{
    progress->downloading = group->progress.downloading;
    while (threads > 0) {
        progress->total = group->progress.total;
        progress->done = MIN(group->progress.done, progress->total);
        progress->waiting_for = group->progress.waiting_for;
        if (!hub_report_progress(progress, NULL))
            group->progress.cancelled = true;
        threads -= g_async_queue_timeout_pop(group->finished, POLL_MICROSECONDS) != NULL;
    }
    progress->done = progress->total = 0;
    progress->waiting_for = NULL;
    progress->downloading = false;
    hub_report_progress(progress, NULL);
}

bool hub_run_tasks(unsigned threads, size_t count, HubTask *run, void *context, uint64_t bytes,
                   Progress *progress, GError **error)
{
    g_autoptr(GAsyncQueue) finished = g_async_queue_new();
    HubTaskGroup group = {.run = run,
                          .context = context,
                          .count = count,
                          .progress = {.total = bytes, .downloading = bytes > 0},
                          .finished = finished};
    g_autofree pthread_t *handles = g_new(pthread_t, threads);
    unsigned started = 0;
    while (started < MIN(threads, count) &&
           workers_start_background(&handles[started], work, &group, started ? NULL : error))
        started++;
    if (started == 0)
        return count == 0;
    watch(&group, started, progress);
    for (unsigned i = 0; i < started; i++)
        pthread_join(handles[i], NULL);
    if (group.error)
        g_propagate_error(error, group.error);
    return !group.error && (!group.progress.cancelled || status_cancel(error));
}
