/* A row of floats for every token of some sequences: the residual streams between two blocks.
 * Sequences past the runtime's memory are kept in a file. */
#pragma once

#include "base/spill.h"
#include "nn/runtime.h"

typedef struct Streams Streams;
struct Streams {
    size_t count, length, width;
    size_t resident; /* how many sequences are in `memory` */
    float *memory;
    Spill file; /* the others */
    /* Each is NULL, or its own, for what else passes between blocks; see carried.h. */
    Streams *keys, *inputs;
};

/* Fails at once if the disk has no room. */
Streams *streams_new(size_t count, size_t length, size_t width, const Runtime *runtime,
                     GError **error);
void streams_free(Streams *streams);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Streams, streams_free)

static inline size_t streams_sequence_bytes(const Streams *streams)
{
    return streams->length * streams->width * sizeof(float);
}

/* How many of the sequences would stay in memory. */
size_t streams_resident(size_t count, size_t length, size_t width, const Runtime *runtime);

/* Whole sequences. Any thread may read. */
bool streams_read(const Streams *streams, size_t first, size_t count, float *values,
                  GError **error);
bool streams_write(Streams *streams, size_t first, size_t count, const float *values,
                   GError **error);
/* One token's row, counting through all the sequences. */
bool streams_read_token(const Streams *streams, size_t token, float *row, GError **error);
/* All of `from` becomes the sequences of `to` from `first` on. `room` holds a sequence. */
bool streams_copy(const Streams *from, Streams *to, size_t first, float *room, GError **error);
