/* Lays out and serialises the header of a GGUF file (version 3). Numbers are little-endian, and a
 * string is a u64 length and its bytes.
 *
 *     "GGUF"  u32 version  u64 tensors  u64 fields
 *     each field    string key   u32 type  value
 *     each tensor   string name  u32 rank  u64 dims[rank], innermost first  u32 type  u64 offset
 *     padding to GGUF_ALIGNMENT, and then the data, from which the offsets count */
#pragma once

#include "container/gguf/metadata.h"
#include "container/stored_tensor.h"

enum { GGUF_ALIGNMENT = 32, GGUF_MAX_RANK = 4, GGUF_MAX_NAME = 63 };

/* The bytes that a tensor takes in the header's table, whatever its type. */
uint64_t gguf_entry_bytes(const char *name, const Shape *shape);

/* The first tensor's offset, given the bytes of all entries. */
uint64_t gguf_data_start(const GgufMetadata *metadata, uint64_t table_bytes);

/* Data follows in table order without gaps, each tensor taking this much. */
static inline uint64_t gguf_padded(uint64_t bytes)
{
    return (bytes + GGUF_ALIGNMENT - 1) / GGUF_ALIGNMENT * GGUF_ALIGNMENT;
}

/* Everything before the first tensor's data, padding included, for tensors placed in that way. */
GBytes *gguf_header(const GgufMetadata *metadata, const StoredTensor *tensors, size_t count);
