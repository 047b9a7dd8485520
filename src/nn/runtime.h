/* How a model is run. Nothing here but `float32` changes a result. */
#pragma once

#include "base/workers.h"

enum { RUNTIME_BATCH = 4, RUNTIME_MEMORY = 1 << 30 };

typedef struct {
    unsigned threads;
    Progress *progress; /* never NULL; any function that takes a Runtime can be cancelled */
    bool float32;       /* multiply in float32 even where the CPU has BF16 */
    bool brief;         /* work that is long enough for a forecast is cancelled instead */
    bool announced;     /* the caller has shown the forecast already */
    size_t batch;       /* sequences that go through a block together */
    uint64_t memory;    /* bytes of each set of activations that stay in memory */
    /* Where the rest of them go, in files that stay; NULL for nameless ones in TMPDIR. */
    const char *folder;
} Runtime;

static inline Runtime runtime_default(unsigned threads, Progress *progress)
{
    return (Runtime){
        .threads = threads, .progress = progress, .batch = RUNTIME_BATCH, .memory = RUNTIME_MEMORY};
}

static inline bool runtime_spread(const Runtime *runtime, size_t count, WorkerTask *run,
                                  void *context, GError **error)
{
    return workers_run(runtime->threads, count, run, context, runtime->progress, error);
}

/* Calls `run` for every row, on the runtime's threads. */
typedef void RowTask(const void *context, size_t row);
bool runtime_each_row(const Runtime *runtime, size_t rows, RowTask *run, const void *context,
                      GError **error);

/* Zeroed floats, to be freed with g_free. Fails, where g_new would abort, if memory is short. */
float *runtime_floats(uint64_t count, GError **error);

/* Token ids, in sequences of one length. */
typedef struct {
    uint32_t *tokens; /* count by length */
    size_t count, length;
} Sequences;

Sequences *sequences_new(size_t count, size_t length);
/* A copy of the last `count`. */
Sequences *sequences_last(const Sequences *all, size_t count);
void sequences_free(Sequences *sequences);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sequences, sequences_free)
