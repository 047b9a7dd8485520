/* The files that make a folder of weights a model: config.json, the index of shards, and the
 * source's tokenizer, processor and generation files. */
#pragma once

#include "job/placing.h"

/* `files` has each shard's path. */
bool companions_write(const Placing *placing, const GPtrArray *files, const char *folder,
                      GError **error);
