/* How a long computation reports its progress, and how it is cancelled. */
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
    _Atomic(const char *) stage; /* a step before the work itself, such as "Calibrating"; or NULL */
    /* Any thread or signal handler may set these. */
    atomic_bool cancelled;
    atomic_bool abandoned; /* set before `cancelled` if the work will not be resumed */
    /* Optional. Called often, and only on the thread that started the work. */
    void (*report)(const Progress *progress, void *context);
    /* Optional, on that thread too: a line to be read before the work ends, such as its cost. */
    void (*tell)(const char *line, void *context);
    void *context;
};

static inline void progress_begin(Progress *progress, const char *stage, uint64_t total)
{
    progress->done = 0;
    progress->total = total;
    progress->stage = stage;
}

static inline void progress_tell(const Progress *progress, const char *line)
{
    if (progress->tell)
        progress->tell(line, progress->context);
}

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

/* "310M weights/s  4.2 s left", or "1.20 GiB of 3.19 GiB  85.0 MiB/s  4.2 s left". A stage goes
 * over its weights many times, so its rate would mean nothing. */
static inline ShortText progress_pace_text(const Progress *progress, Pace pace)
{
    ShortText left = text_short("%s left", text_duration(pace.seconds_left).text);
    if (progress->downloading)
        return text_short("%s of %s  %s/s  %s", text_bytes(progress->done).text,
                          text_bytes(progress->total).text, text_bytes((uint64_t)pace.rate).text,
                          left.text);
    if (progress->stage)
        return left;
    return text_short("%s weights/s  %s", text_count((uint64_t)pace.rate).text, left.text);
}

/* Restarts with each stage, and when a download begins or ends. It starts as all zeros. */
typedef struct {
    gint64 started;
    bool downloading;
    const char *stage;
} Stopwatch;

static inline double stopwatch_seconds(Stopwatch *watch, const Progress *progress)
{
    gint64 now = g_get_monotonic_time();
    if (!watch->started || watch->downloading != progress->downloading ||
        watch->stage != progress->stage)
        *watch = (Stopwatch){now, progress->downloading, progress->stage};
    return (double)(now - watch->started) / G_USEC_PER_SEC;
}
