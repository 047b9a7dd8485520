/* Takes weights in memory through a type's real encoder and back, for a search to score. */
#pragma once

#include "format/storage.h"
#include "measure/slices.h"

/* The greatest magnitude that the storage's encoder takes. */
float rounder_largest(const Storage *storage);

/* Rounds the first rows by columns of scratch->weights, as a tensor of that shape, into
 * scratch->decoded. `importance` is as for codec_encode, and only GGUF's types use it. */
void rounder_run(const Storage *storage, size_t rows, size_t columns, const float *importance,
                 Scratch *scratch);

/* The length of the runs of a row that are encoded by themselves, or 0 if rows share scales. */
size_t rounder_unit(const Storage *storage, size_t columns);

/* A Scratch for each thread. */
typedef struct {
    Scratch *each;
    unsigned count;
} Scratches;

Scratches scratches_new(unsigned threads);
void scratches_clear(Scratches *scratches);
