/* The files that make a folder of weights a model: config.json, the index of shards, and the
 * source's tokenizer, processor and generation files. */
#pragma once

#include "job/folder.h"
#include "plan/layout.h"

/* `weight_map` gives each stored tensor's shard. */
bool companions_write(const Layout *layout, json_t *weight_map, Folder *folder, GError **error);
