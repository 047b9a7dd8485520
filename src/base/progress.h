/* How long work says where it is, and how it is told to stop. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

typedef struct Progress Progress;
struct Progress {
    /* In weights. Any thread may read them. */
    _Atomic uint64_t done;
    _Atomic uint64_t total;
    /* Any thread or signal handler may set it. */
    atomic_bool cancelled;
    /* Optional. Called often, and only on the thread that started the work. */
    void (*report)(const Progress *progress, void *context);
    void *context;
};
