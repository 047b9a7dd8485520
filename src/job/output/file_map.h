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
} FileMap;

FileMap *file_map_new(const Layout *layout);
void file_map_free(FileMap *map);

static inline size_t file_map_part_count(const FileMap *map, size_t tensor)
{
    return map->first_parts[tensor + 1] - map->first_parts[tensor];
}

static inline const StoredTensor *file_map_part(const FileMap *map, size_t tensor, size_t part)
{
    return &g_array_index(map->parts, StoredTensor, map->first_parts[tensor] + part);
}
