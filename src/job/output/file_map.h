/* Where each part of each tensor lies in a layout's files, and the headers that say so. */
#pragma once

#include "container/stored_tensor.h"
#include "plan/layout/layout.h"

typedef struct {
    const Layout *layout;
    GArray *parts;       /* of StoredTensor, tensor after tensor */
    guint *first_parts;  /* for each tensor, and one more */
    guint *shards;       /* each tensor's */
    GPtrArray *headers;  /* of GBytes, for each shard */
    GStringChunk *names; /* the parts' */
} Placing;

Placing *placing_new(const Layout *layout);
void placing_free(Placing *placing);

static inline size_t placing_part_count(const Placing *placing, size_t tensor)
{
    return placing->first_parts[tensor + 1] - placing->first_parts[tensor];
}

static inline const StoredTensor *placing_part(const Placing *placing, size_t tensor, size_t part)
{
    return &g_array_index(placing->parts, StoredTensor, placing->first_parts[tensor] + part);
}
