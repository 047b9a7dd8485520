/* Measures plans' KL divergence on a thread of its own, one at a time, and keeps the readings. */
#pragma once

#include "job/quick_kld.h"
#include "session/snapshot.h"
#include "session/task.h"

typedef struct {
    Snapshot *snapshot;
    Divergence divergence;
} GaugeReading;

typedef struct {
    GPtrArray *readings;   /* of the open model, the latest last */
    GaugeReading *pending; /* NULL unless the thread is running */
    Errand errand;
    TrialGround ground; /* the thread's while it runs */
    bool outdated;      /* the ground is another model's */
    unsigned threads;
} Gauge;

Gauge *gauge_new(unsigned threads, int wake_descriptor);
void gauge_free(Gauge *gauge);

/* Only when none is pending. */
bool gauge_start(Gauge *gauge, const Layout *layout, Estimate weight_error, GError **error);
/* Never waits. True once for each start, when the errand says how it went. */
bool gauge_collect(Gauge *gauge);
/* For another model: drops the readings, and cancels any that is pending. */
void gauge_forget(Gauge *gauge);

/* The reading of a plan that gives the same weights, or NULL. */
const GaugeReading *gauge_find(const Gauge *gauge, const Snapshot *snapshot);

static inline const GaugeReading *gauge_latest(const Gauge *gauge)
{
    return gauge->readings->len ? gauge->readings->pdata[gauge->readings->len - 1] : NULL;
}
