/* Measures plans' KL divergence on a thread of its own, one at a time, and keeps the readings. */
#pragma once

#include "job/trial.h"
#include "tui/snapshot.h"

typedef struct {
    Snapshot *snapshot;
    Divergence divergence;
} GaugeReading;

typedef struct {
    GPtrArray *readings;   /* of the open model, the latest last */
    GaugeReading *pending; /* NULL unless the thread is running */
    Progress progress;
    Stopwatch stopwatch;
    _Atomic(char *) told; /* the thread's latest line, for the owner to take and free */

    /* The thread's while it runs. */
    TrialGround ground;
    GPtrArray *warnings;
    GError *error;

    bool outdated; /* the ground is another model's */
    unsigned threads;
    int wake_descriptor;
    pthread_t thread;
    atomic_bool finished;
} Gauge;

Gauge *gauge_new(unsigned threads, int wake_descriptor);
void gauge_free(Gauge *gauge);

/* Only when none is pending. */
bool gauge_start(Gauge *gauge, const Layout *layout, Estimate weight_error, GError **error);
/* Never waits. True once for each start, when `error` and `warnings` say how it went. */
bool gauge_collect(Gauge *gauge);
/* For another model: drops the readings, and cancels any that is pending. */
void gauge_forget(Gauge *gauge);

/* The reading of a plan that gives the same weights, or NULL. */
const GaugeReading *gauge_find(const Gauge *gauge, const Snapshot *snapshot);

static inline const GaugeReading *gauge_latest(const Gauge *gauge)
{
    return gauge->readings->len ? gauge->readings->pdata[gauge->readings->len - 1] : NULL;
}
