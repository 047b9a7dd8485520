/* Lays out and serialises the header of a GGUF file (version 3). */
#pragma once

#include "format/gguf_metadata.h"
#include "format/stored_tensor.h"

enum { GGUF_ALIGNMENT = 32, GGUF_MAX_RANK = 4, GGUF_MAX_NAME = 63 };

/* Gives every tensor its offset, in table order, and returns the size of the whole file. */
uint64_t gguf_place(const GgufMetadata *metadata, StoredTensor *tensors, size_t count);

/* Everything before the first tensor's data, padding included, for tensors that were placed. */
GBytes *gguf_header(const GgufMetadata *metadata, const StoredTensor *tensors, size_t count);
