/* Runs numbered tasks on several threads. */
#pragma once

#include "base/progress.h"
#include "base/status.h"

enum { WORKERS_LIMIT = 1024 };

/* `worker` is below the thread count, and lets a task use that thread's scratch memory. */
typedef bool WorkerTask(void *context, size_t task, unsigned worker, GError **error);

/* Starts tasks 0 to count - 1 in order, until one fails or `progress` is cancelled. The error is
 * that of the first failing task, whatever the thread count. The caller is one of the threads. */
bool workers_run(unsigned threads, size_t count, WorkerTask *run, void *context, Progress *progress,
                 GError **error);
