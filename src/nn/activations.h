/* A row of floats for every token of some sequences, such as the residual stream between two
 * blocks. Sequences past the runtime's memory are kept in a file. */
#pragma once

#include "base/spill.h"
#include "nn/runtime.h"

typedef struct {
    size_t count, length, width;
    size_t resident; /* how many sequences are in `memory` */
    float *memory;
    Spill file; /* the others */
} Activations;

/* Fails at once if the disk has no room. */
Activations *activations_new(size_t count, size_t length, size_t width, const Runtime *runtime,
                             GError **error);
void activations_free(Activations *activations);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Activations, activations_free)

static inline size_t activations_sequence_bytes(const Activations *activations)
{
    return activations->length * activations->width * sizeof(float);
}

/* How many of the sequences would stay in memory. */
size_t activations_resident(size_t count, size_t length, size_t width, const Runtime *runtime);

/* Whole sequences. Any thread may read. */
bool activations_read(const Activations *activations, size_t first, size_t count, float *values,
                      GError **error);
bool activations_write(Activations *activations, size_t first, size_t count, const float *values,
                       GError **error);
/* Reads `count` columns of one token's row, from `first` on, into their places in `row`. Tokens are
 * counted through all the sequences. */
bool activations_read_token(const Activations *activations, size_t token, size_t first,
                            size_t count, float *row, GError **error);
bool activations_copy(const Activations *from, size_t first_from, Activations *to, size_t first_to,
                      size_t count, GError **error);
