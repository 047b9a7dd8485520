/* Runs numbered tasks on a pool of threads, which lasts from one call to the next. */
#pragma once

#include "base/progress.h"
#include "base/status.h"

#include <pthread.h>
#include <signal.h>

enum { WORKERS_LIMIT = 1024 };

/* `worker` is below the thread count, and lets a task use that thread's scratch memory. */
typedef bool WorkerTask(void *context, size_t task, unsigned worker, GError **error);

/* Starts tasks 0 to count - 1 in order, until one fails or `progress` is cancelled. The error is
 * that of the first failing task, whatever the thread count. The caller is one of the threads. */
bool workers_run(unsigned threads, size_t count, WorkerTask *run, void *context, Progress *progress,
                 GError **error);

/* Blocks all signals but faults in the calling thread, and returns its mask as it was. */
sigset_t workers_block_signals(void);

/* Starts a thread that leaves all signals to the interactive one. */
bool workers_start_background(pthread_t *thread, void *(*run)(void *), void *argument,
                              GError **error);

/* Lowers the calling thread's priority, on systems where a thread has its own. */
void workers_lower_priority(void);

/* Wakes the thread that polls the other end of a non-blocking pipe. Safe in a signal handler. */
void workers_wake(int descriptor);
