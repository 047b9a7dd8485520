/* Decides which of a folder's safetensors files make up the model. Sets are never mixed. */
#pragma once

#include "hub/repository.h"

typedef struct {
    GPtrArray *files;       /* names within the folder, in natural order; every one exists */
    char *index_path;       /* NULL when no index lists the files */
    GHashTable *weight_map; /* the index's table from tensor to one of `files`, or NULL */
} ShardSet;

/* The set that `file` belongs to or, where that is NULL, the one that transformers loads:
 * `configured`, which is a file, an index or NULL; else model.safetensors; else the index's. A
 * folder with no safetensors gets an error that says what it holds instead. The files of `hub`,
 * which may be NULL, count as being there. */
ShardSet *shard_set_find(const HubRepository *hub, const char *folder, const char *file,
                         const char *configured, GPtrArray *warnings, GError **error);
void shard_set_free(ShardSet *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ShardSet, shard_set_free)
