/* A row of floats for every token of some sequences: the residual streams between two blocks.
 * Sequences past the runtime's memory are kept in a file. */
#pragma once

#include "base/spill.h"
#include "nn/runtime.h"

typedef struct Activations Activations;
struct Activations {
    size_t count, length, width;
    size_t resident; /* how many sequences are in `memory` */
    float *memory;
    Spill file; /* the others */
    /* Each is NULL, or its own, for what else passes between blocks; see carried.h. */
    Activations *keys, *inputs;
};

/* Fails at once if the disk has no room. */
Activations *activations_new(size_t count, size_t length, size_t width, const Runtime *runtime,
                             GError **error);
void activations_free(Activations *streams);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Activations, activations_free)

static inline size_t activations_sequence_bytes(const Activations *streams)
{
    return streams->length * streams->width * sizeof(float);
}

/* How many of the sequences would stay in memory. */
size_t activations_resident(size_t count, size_t length, size_t width, const Runtime *runtime);

/* Whole sequences. Any thread may read. */
bool activations_read(const Activations *streams, size_t first, size_t count, float *values,
                      GError **error);
bool activations_write(Activations *streams, size_t first, size_t count, const float *values,
                       GError **error);
/* One token's row, counting through all the sequences. */
bool activations_read_token(const Activations *streams, size_t token, float *row, GError **error);
/* All of `from` becomes the sequences of `to` from `first` on. `room` holds a sequence. */
bool activations_copy(const Activations *from, Activations *to, size_t first, float *room,
                      GError **error);
