#include "hub/watch.h"

#include "base/workers.h"

enum { NAP_MICROSECONDS = 20000 };

static _Thread_local Progress *watcher, unwatched;

void hub_set_watcher(Progress *progress)
{
    watcher = progress;
}

Progress *hub_watcher(void)
{
    return watcher ? watcher : &unwatched;
}

bool hub_carry_on(Progress *progress, GError **error)
{
    if (progress->report)
        progress->report(progress, progress->context);
    return !progress->cancelled || status_cancel(error);
}

bool hub_wait(Progress *progress, double seconds, const char *waiting_for, GError **error)
{
    gint64 end = g_get_monotonic_time() + (gint64)(seconds * G_USEC_PER_SEC);
    progress->waiting_for = waiting_for;
    while (hub_carry_on(progress, NULL) && g_get_monotonic_time() < end)
        g_usleep(NAP_MICROSECONDS);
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
} Team;

static void *work(void *argument)
{
    Team *team = argument;
    hub_set_watcher(&team->progress);
    for (size_t task; !team->progress.cancelled && (task = team->next++) < team->count;) {
        GError *error = NULL, *none = NULL;
        if (team->run(team->context, task, &error))
            continue;
        if (!atomic_compare_exchange_strong(&team->error, &none, error))
            g_error_free(error);
        team->progress.cancelled = true;
    }
    g_async_queue_push(team->finished, team);
    return NULL;
}

static void watch(Team *team, unsigned threads, Progress *progress)
{
    progress->downloading = team->progress.downloading;
    while (threads > 0) {
        progress->total = team->progress.total;
        progress->done = MIN(team->progress.done, progress->total);
        progress->waiting_for = team->progress.waiting_for;
        if (!hub_carry_on(progress, NULL))
            team->progress.cancelled = true;
        threads -= g_async_queue_timeout_pop(team->finished, NAP_MICROSECONDS) != NULL;
    }
    progress->done = progress->total = 0;
    progress->waiting_for = NULL;
    progress->downloading = false;
    hub_carry_on(progress, NULL);
}

bool hub_run_tasks(unsigned threads, size_t count, HubTask *run, void *context, uint64_t bytes,
                   Progress *progress, GError **error)
{
    g_autoptr(GAsyncQueue) finished = g_async_queue_new();
    Team team = {.run = run,
                 .context = context,
                 .count = count,
                 .progress = {.total = bytes, .downloading = bytes > 0},
                 .finished = finished};
    g_autofree pthread_t *handles = g_new(pthread_t, threads);
    unsigned started = 0;
    while (started < MIN(threads, count) &&
           workers_start_background(&handles[started], work, &team, started ? NULL : error))
        started++;
    if (started == 0)
        return count == 0;
    watch(&team, started, progress);
    for (unsigned i = 0; i < started; i++)
        pthread_join(handles[i], NULL);
    if (team.error)
        g_propagate_error(error, team.error);
    return !team.error && (!team.progress.cancelled || status_cancel(error));
}
