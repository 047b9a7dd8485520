/* One slice of a tensor, from the source to its place in the output. */
#pragma once

#include "encode/encoding.h"

/* Encodes it and writes it. `stats` is optional, as in encoding_run. */
bool slice_output_encoded(Encoding *encoding, Slice slice, Scratch *scratch, Stats *stats,
                          const PartWriter *writer, GError **error);

/* Copies its share of each of MOST_PARTS parts, where the tensor has that many rows. */
bool slice_output_copied(const StoredPart *parts, uint64_t rows, Slice slice,
                         const PartWriter *writer, GError **error);
