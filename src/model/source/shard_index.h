/* Compares a safetensors index with the shards themselves, which are right where they differ. */
#pragma once

#include "container/header.h"
#include "formats/parts.h"
#include "model/source/shard_set.h"

/* Adds the tensors of `headers`, one for each file of the set, to the table. Of two copies of a
 * tensor, the index chooses. Fails where the index shows that a weight has been lost. `config` may
 * be NULL. */
bool shard_index_collect(const ShardSet *set, const GPtrArray *headers, const json_t *config,
                         PartTable *table, GPtrArray *warnings, GError **error);
