/* Progress reports and cancellation for waits on the network. */
#pragma once

#include "base/progress.h"
#include "base/status.h"

/* Opening a model or making a plan takes no Progress, yet may wait for the hub at any depth. The
 * calling thread's waits report to this watcher and obey it, until it is set to NULL. */
void hub_set_watcher(Progress *progress);

/* The calling thread's watcher, or else a Progress that nobody reads. */
Progress *hub_watcher(void);

/* Calls the progress's callback. False once it is cancelled. */
bool hub_report_progress(Progress *progress, GError **error);
/* Sleeps, while `progress` shows what is being waited for. False if it is cancelled. */
bool hub_wait(Progress *progress, double seconds, const char *waiting_for, GError **error);

/* A task's watcher counts its bytes, and is cancelled when another task fails. */
typedef bool HubTask(void *context, size_t task, GError **error);

/* Runs the tasks on new threads, while the calling thread reports progress. `bytes` is the size of
 * a download, or 0. The counts in `progress` end at zero. */
bool hub_run_tasks(unsigned threads, size_t count, HubTask *run, void *context, uint64_t bytes,
                   Progress *progress, GError **error);
