/* How long work says where it is, and how it is told to stop. */
#pragma once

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
