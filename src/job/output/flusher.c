#include "job/output/flusher.h"

#include "base/workers.h"

#include <poll.h>
#include <unistd.h>

/* A kill then costs about a twentieth of the time spent. */
enum { LEAST_PAUSE_MS = 100, MOST_PAUSE_MS = 10000, PAUSES_IN_RUN = 20 };

struct Scribe {
    ScribeTask *task;
    void *context;
    pthread_t thread;
    int wake[2]; /* a pipe, closed to stop it */
    atomic_bool failed;
    GError *error;
};

static void *work(void *argument)
{
    Scribe *scribe = argument;
    gint64 started = g_get_monotonic_time();
    while (!scribe->failed) {
        gint64 share = (g_get_monotonic_time() - started) / 1000 / PAUSES_IN_RUN;
        struct pollfd stop = {.fd = scribe->wake[0], .events = POLLIN};
        if (poll(&stop, 1, (int)CLAMP(share, LEAST_PAUSE_MS, MOST_PAUSE_MS)) > 0)
            break;
        scribe->failed = !scribe->task(scribe->context, &scribe->error);
    }
    return NULL;
}

Scribe *scribe_start(ScribeTask *task, void *context, GError **error)
{
    g_autofree Scribe *scribe = g_new(Scribe, 1);
    *scribe = (Scribe){.task = task, .context = context};
    if (pipe(scribe->wake) != 0) {
        status_errno(error, "cannot start the journal");
        return NULL;
    }
    if (workers_start_background(&scribe->thread, work, scribe, error))
        return g_steal_pointer(&scribe);
    close(scribe->wake[0]);
    close(scribe->wake[1]);
    return NULL;
}

bool scribe_has_failed(const Scribe *scribe)
{
    return scribe->failed;
}

bool scribe_stop(Scribe *scribe, GError **error)
{
    close(scribe->wake[1]);
    pthread_join(scribe->thread, NULL);
    close(scribe->wake[0]);
    bool done = !scribe->failed;
    if (!done)
        g_propagate_error(error, scribe->error);
    g_free(scribe);
    return done;
}
