#include "job/output/flusher.h"

#include "base/workers.h"

#include <poll.h>
#include <unistd.h>

/* A kill then costs about a twentieth of the time spent. */
enum { MIN_PAUSE_MS = 100, MAX_PAUSE_MS = 10000, PAUSES_IN_RUN = 20 };

struct JournalFlusher {
    FlushFunction *task;
    void *context;
    pthread_t thread;
    int wake[2]; /* a pipe, closed to stop it */
    atomic_bool failed;
    GError *error;
};

static void *work(void *argument)
{
    JournalFlusher *flusher = argument;
    gint64 started = g_get_monotonic_time();
    while (!flusher->failed) {
        gint64 share = (g_get_monotonic_time() - started) / 1000 / PAUSES_IN_RUN;
        struct pollfd stop = {.fd = flusher->wake[0], .events = POLLIN};
        if (poll(&stop, 1, (int)CLAMP(share, MIN_PAUSE_MS, MAX_PAUSE_MS)) > 0)
            break;
        flusher->failed = !flusher->task(flusher->context, &flusher->error);
    }
    return NULL;
}

JournalFlusher *flusher_start(FlushFunction *task, void *context, GError **error)
{
    g_autofree JournalFlusher *flusher = g_new(JournalFlusher, 1);
    *flusher = (JournalFlusher){.task = task, .context = context};
    if (pipe(flusher->wake) != 0) {
        status_errno(error, "cannot start the journal");
        return NULL;
    }
    if (workers_start_background(&flusher->thread, work, flusher, error))
        return g_steal_pointer(&flusher);
    close(flusher->wake[0]);
    close(flusher->wake[1]);
    return NULL;
}

bool flusher_has_failed(const JournalFlusher *flusher)
{
    return flusher->failed;
}

bool flusher_stop(JournalFlusher *flusher, GError **error)
{
    close(flusher->wake[1]);
    pthread_join(flusher->thread, NULL);
    close(flusher->wake[0]);
    bool done = !flusher->failed;
    if (!done)
        g_propagate_error(error, flusher->error);
    g_free(flusher);
    return done;
}
