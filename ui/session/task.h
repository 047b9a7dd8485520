/* Long work on a thread of its own, which the planner follows without waiting for it. */
#pragma once

#include "base/workers.h"

typedef struct {
    bool running; /* started, and not collected yet */
    Progress progress;
    Stopwatch stopwatch;
    _Atomic(char *) told; /* the thread's latest line, for the owner to take and free */

    /* The thread's while it runs. */
    GPtrArray *warnings;
    GError *error;

    void (*work)(void *context);
    void *context;
    int wake_descriptor;
    pthread_t thread;
    atomic_bool finished;
} BackgroundTask;

void task_prepare(BackgroundTask *task, void (*work)(void *context), void *context,
                  int wake_descriptor);
/* Cancels the work, and waits for it. */
void task_clear(BackgroundTask *task);

/* Only when it is not running. */
bool task_start(BackgroundTask *task, GError **error);
/* Never waits. True once for each start, when `error` and `warnings` say how it went. */
bool task_collect(BackgroundTask *task);
