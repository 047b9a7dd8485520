#include "session/task.h"

#include "hub/watch.h"

void errand_prepare(Errand *errand, void (*work)(void *context), void *context, int wake_descriptor)
{
    *errand = (Errand){.warnings = warnings_new(),
                       .work = work,
                       .context = context,
                       .wake_descriptor = wake_descriptor};
}

void errand_clear(Errand *errand)
{
    errand->progress.cancelled = true;
    if (errand->running)
        pthread_join(errand->thread, NULL);
    g_ptr_array_unref(errand->warnings);
    g_clear_error(&errand->error);
    g_free(errand->told);
}

static void tell(const char *line, void *context)
{
    g_free(atomic_exchange(&((Errand *)context)->told, g_strdup(line)));
}

static void *run(void *argument)
{
    Errand *errand = argument;
    workers_give_way();
    hub_set_watcher(&errand->progress);
    errand->work(errand->context);
    errand->finished = true;
    workers_wake(errand->wake_descriptor);
    return NULL;
}

bool errand_start(Errand *errand, GError **error)
{
    g_clear_error(&errand->error);
    g_ptr_array_set_size(errand->warnings, 0);
    errand->progress = (Progress){.tell = tell, .context = errand};
    errand->stopwatch = (Stopwatch){0};
    errand->finished = false;
    return errand->running = workers_start_background(&errand->thread, run, errand, error);
}

bool errand_collect(Errand *errand)
{
    if (!errand->running || !errand->finished)
        return false;
    pthread_join(errand->thread, NULL);
    errand->running = false;
    if (errand->progress.cancelled && !errand->error)
        status_cancel(&errand->error);
    return true;
}
