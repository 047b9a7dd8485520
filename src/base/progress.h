/* How long work says where it is, and how it is told to stop. */
#pragma once

#include "base/text.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct Progress Progress;
struct Progress {
    /* In weights, or in bytes while downloading. Any thread may read them. */
    _Atomic uint64_t done;
    _Atomic uint64_t total;
    atomic_bool downloading;
    _Atomic(const char *) waiting_for; /* what holds up a download, such as "the hub"; or NULL */
    /* Any thread or signal handler may set it. */
    atomic_bool cancelled;
    /* Optional. Called often, and only on the thread that started the work. */
    void (*report)(const Progress *progress, void *context);
    void *context;
};

typedef struct {
    double share; /* done, from 0 to 1 */
    double rate;  /* weights or bytes a second */
    double seconds_left;
} Pace;

static inline Pace progress_pace(const Progress *progress, double seconds)
{
    double done = (double)progress->done, total = (double)progress->total;
    if (done == 0 || seconds <= 0)
        return (Pace){0};
    return (Pace){done / total, done / seconds, (total - done) * seconds / done};
}

/* "310M weights/s", or "1.20 GiB of 3.19 GiB  85.0 MiB/s". */
static inline ShortText progress_rate_text(const Progress *progress, Pace pace)
{
    if (!progress->downloading)
        return text_short("%s weights/s", text_count((uint64_t)pace.rate).text);
    return text_short("%s of %s  %s/s", text_bytes(progress->done).text,
                      text_bytes(progress->total).text, text_bytes((uint64_t)pace.rate).text);
}

/* Times the download and the work after it apart. All zeros is one that has not started. */
typedef struct {
    gint64 started;
    bool downloading;
} Stopwatch;

static inline double stopwatch_seconds(Stopwatch *watch, const Progress *progress)
{
    gint64 now = g_get_monotonic_time();
    if (!watch->started || watch->downloading != progress->downloading)
        *watch = (Stopwatch){now, progress->downloading};
    return (double)(now - watch->started) / G_USEC_PER_SEC;
}
