/* The files that make a folder of weights a model: config.json, the index of shards, and the
 * source's tokenizer, processor and generation files. */
#pragma once

#include "plan/layout.h"

/* `weight_map` gives each stored tensor's shard. */
bool companions_write(const Layout *layout, json_t *weight_map, const char *folder, GError **error);
