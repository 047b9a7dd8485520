/* One slice of a tensor, from the source to its place in the output. */
#pragma once

#include "encode/encoding.h"

/* Encodes it and writes it. `stats` is optional, as in encoding_run. */
bool slice_output_encoded(TensorEncoding *encoding, Slice slice, Scratch *scratch,
                          ErrorStats *stats, const PartWriter *writer, GError **error);

/* Copies its share of each of MAX_PARTS parts, where the tensor has that many rows. */
bool slice_output_copied(const StoredPart *parts, uint64_t rows, Slice slice,
                         const PartWriter *writer, GError **error);
