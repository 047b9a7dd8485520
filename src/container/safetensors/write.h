/* Sizes and serialises the header of a safetensors file.
 *
 * A layout must know a header's size without building it, so these functions count room that is
 * always enough, and the header is padded to it with spaces. */
#pragma once

#include "container/stored_tensor.h"

#include <jansson.h>

/* The key of a header that no tensor can have. */
#define SAFETENSORS_NOTES "__metadata__"

/* The room for a name, which each of a layer's parts needs. */
size_t safetensors_name_room(const char *name);

/* The first tensor's offset, given the room for all entries. `notes` may be NULL. */
uint64_t safetensors_data_start(const json_t *notes, uint64_t room, size_t entries,
                                uint64_t data_bytes);

/* Gives the tensors their offsets, wide types first so that all are aligned. */
void safetensors_place(StoredTensor *tensors, size_t count, uint64_t data_start);

/* As a JSON string. */
void safetensors_append_name(GString *out, const char *name);

/* Everything before the first tensor. */
GBytes *safetensors_header(const json_t *notes, const StoredTensor *tensors, size_t count,
                           uint64_t data_start);
