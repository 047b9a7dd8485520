/* A thread that journals a run's progress now and then, so that no encoder waits for the disk. */
#pragma once

#include "base/status.h"

typedef bool ScribeTask(void *context, GError **error);
typedef struct Scribe Scribe;

/* Runs the task at intervals that grow with the run, until it fails. */
Scribe *scribe_start(ScribeTask *task, void *context, GError **error);
/* Safe on any thread. */
bool scribe_has_failed(const Scribe *scribe);
/* Waits for the thread, frees the scribe, and passes on the task's failure. */
bool scribe_stop(Scribe *scribe, GError **error);
