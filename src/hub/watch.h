/* Waiting for the network in a way that can be shown and cancelled. */
#pragma once

#include "base/progress.h"
#include "base/status.h"

/* Opening a model or making a plan may wait for the hub at any depth, and takes no Progress. Such
 * waits of the calling thread report to this one, and obey it, until it is replaced by NULL. */
void hub_set_watcher(Progress *progress);

/* The calling thread's watcher, or else a Progress that no one looks at. */
Progress *hub_watcher(void);

/* Reports, and is false once cancelled. */
bool hub_report_progress(Progress *progress, GError **error);
/* Sleeps, saying what for. */
bool hub_wait(Progress *progress, double seconds, const char *waiting_for, GError **error);

/* A task's watcher counts its bytes, and is cancelled when another task fails. */
typedef bool HubTask(void *context, size_t task, GError **error);

/* Runs the tasks on threads of their own, while the caller's reports. `bytes` is the size of a
 * download, or 0. The counts in `progress` end at zero. */
bool hub_run_tasks(unsigned threads, size_t count, HubTask *run, void *context, uint64_t bytes,
                   Progress *progress, GError **error);
