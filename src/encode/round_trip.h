/* Takes weights in memory through a type's real encoder and back. */
#pragma once

#include "encode/slices.h"
#include "formats/storage.h"

/* The greatest magnitude that the storage's encoder takes. */
float round_trip_largest(const TensorStorage *storage);

/* Rounds the first rows by columns of scratch->weights, as a tensor of that shape, into
 * scratch->decoded. `importance` is as for codec_encode, and only GGUF's types use it. */
void round_trip(const TensorStorage *storage, size_t rows, size_t columns, const float *importance,
                Scratch *scratch);
