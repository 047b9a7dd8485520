#include "tui/gauge.h"

#include "model/hub/watch.h"

#include <string.h>

static void reading_free(void *pointer)
{
    GaugeReading *reading = pointer;
    snapshot_free(reading->snapshot);
    g_free(reading);
}

static void tell(const char *line, void *context)
{
    g_free(atomic_exchange(&((Gauge *)context)->told, g_strdup(line)));
}

Gauge *gauge_new(unsigned threads, int wake_descriptor)
{
    Gauge *gauge = g_new0(Gauge, 1);
    gauge->readings = g_ptr_array_new_with_free_func(reading_free);
    gauge->warnings = warnings_new();
    gauge->threads = threads;
    gauge->wake_descriptor = wake_descriptor;
    return gauge;
}

void gauge_free(Gauge *gauge)
{
    gauge->progress.cancelled = true;
    if (gauge->pending) {
        pthread_join(gauge->thread, NULL);
        reading_free(gauge->pending);
    }
    trial_ground_clear(&gauge->ground);
    g_ptr_array_unref(gauge->readings);
    g_ptr_array_unref(gauge->warnings);
    g_clear_error(&gauge->error);
    g_free(gauge->told);
    g_free(gauge);
}

static void *measure(void *argument)
{
    Gauge *gauge = argument;
    workers_give_way();
    hub_set_watcher(&gauge->progress);
    trial_run(&gauge->ground, gauge->pending->snapshot->plan, gauge->threads, &gauge->progress,
              &gauge->pending->divergence, gauge->warnings, &gauge->error);
    gauge->finished = true;
    workers_wake(gauge->wake_descriptor);
    return NULL;
}

bool gauge_start(Gauge *gauge, const Layout *layout, Estimate weight_error, GError **error)
{
    g_clear_error(&gauge->error);
    g_ptr_array_set_size(gauge->warnings, 0);
    gauge->progress = (Progress){.tell = tell, .context = gauge};
    gauge->stopwatch = (Stopwatch){0};
    gauge->finished = false;
    gauge->pending = g_new0(GaugeReading, 1);
    gauge->pending->snapshot = snapshot_new(layout);
    gauge->pending->snapshot->error = weight_error;
    if (!workers_start_background(&gauge->thread, measure, gauge, error))
        g_clear_pointer(&gauge->pending, reading_free);
    return gauge->pending != NULL;
}

bool gauge_collect(Gauge *gauge)
{
    if (!gauge->pending || !gauge->finished)
        return false;
    pthread_join(gauge->thread, NULL);
    if (gauge->progress.cancelled && !gauge->error)
        status_cancel(&gauge->error);
    if (gauge->error)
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
    gauge->progress.cancelled = true;
    gauge->outdated = gauge->pending != NULL;
    if (!gauge->pending)
        trial_ground_clear(&gauge->ground);
}

static bool same_result(const Snapshot *a, const Snapshot *b)
{
    static const OptionId deciding[] = {OPTION_METHOD, OPTION_CALIBRATION, OPTION_SAMPLES,
                                        OPTION_PRECISION, OPTION_PRE_TOKENIZER};
    for (size_t i = 0; i < G_N_ELEMENTS(deciding); i++)
        if (g_strcmp0(plan_text(a->plan, deciding[i]), plan_text(b->plan, deciding[i])) != 0)
            return false;
    return a->count == b->count && g_str_equal(a->recipe, b->recipe) &&
           memcmp(a->slots, b->slots, a->count) == 0;
}

const GaugeReading *gauge_find(const Gauge *gauge, const Snapshot *snapshot)
{
    for (guint i = 0; i < gauge->readings->len; i++) {
        const GaugeReading *reading = gauge->readings->pdata[i];
        if (same_result(reading->snapshot, snapshot))
            return reading;
    }
    return NULL;
}
