/* A thread that journals a run's progress now and then, so that no encoder waits for the disk. */
#pragma once

#include "base/status.h"

typedef bool FlushFunction(void *context, GError **error);
typedef struct JournalFlusher JournalFlusher;

/* Runs the task at intervals that grow with the run, until it fails. */
JournalFlusher *flusher_start(FlushFunction *task, void *context, GError **error);
/* Safe on any thread. */
bool flusher_has_failed(const JournalFlusher *flusher);
/* Waits for the thread, frees the scribe, and passes on the task's failure. */
bool flusher_stop(JournalFlusher *flusher, GError **error);
