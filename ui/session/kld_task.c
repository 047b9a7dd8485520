#include "session/kld_task.h"

#include <string.h>

static void reading_free(void *pointer)
{
    GaugeReading *reading = pointer;
    snapshot_free(reading->snapshot);
    g_free(reading);
}

static void measure(void *argument)
{
    Gauge *gauge = argument;
    Errand *errand = &gauge->errand;
    trial_run(&gauge->ground, gauge->pending->snapshot->plan, gauge->threads, &errand->progress,
              &gauge->pending->divergence, errand->warnings, &errand->error);
}

Gauge *gauge_new(unsigned threads, int wake_descriptor)
{
    Gauge *gauge = g_new0(Gauge, 1);
    gauge->readings = g_ptr_array_new_with_free_func(reading_free);
    gauge->threads = threads;
    errand_prepare(&gauge->errand, measure, gauge, wake_descriptor);
    return gauge;
}

void gauge_free(Gauge *gauge)
{
    errand_clear(&gauge->errand);
    g_clear_pointer(&gauge->pending, reading_free);
    trial_ground_clear(&gauge->ground);
    g_ptr_array_unref(gauge->readings);
    g_free(gauge);
}

bool gauge_start(Gauge *gauge, const Layout *layout, Estimate weight_error, GError **error)
{
    gauge->pending = g_new0(GaugeReading, 1);
    gauge->pending->snapshot = snapshot_new(layout);
    gauge->pending->snapshot->error = weight_error;
    if (!errand_start(&gauge->errand, error))
        g_clear_pointer(&gauge->pending, reading_free);
    return gauge->pending != NULL;
}

bool gauge_collect(Gauge *gauge)
{
    if (!errand_collect(&gauge->errand))
        return false;
    if (gauge->errand.error)
        g_clear_pointer(&gauge->pending, reading_free);
    else
        g_ptr_array_add(gauge->readings, g_steal_pointer(&gauge->pending));
    if (gauge->outdated)
        gauge_forget(gauge);
    return true;
}

void gauge_forget(Gauge *gauge)
{
    g_ptr_array_set_size(gauge->readings, 0);
    gauge->errand.progress.cancelled = true;
    gauge->outdated = gauge->pending != NULL;
    if (!gauge->pending)
        trial_ground_clear(&gauge->ground);
}

const GaugeReading *gauge_find(const Gauge *gauge, const Snapshot *snapshot)
{
    for (guint i = 0; i < gauge->readings->len; i++) {
        const GaugeReading *reading = gauge->readings->pdata[i];
        if (snapshot_same_method(reading->snapshot, snapshot) &&
            memcmp(reading->snapshot->slots, snapshot->slots, snapshot->count) == 0)
            return reading;
    }
    return NULL;
}
