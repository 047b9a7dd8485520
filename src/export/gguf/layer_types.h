/* The kind of each block, as transformers reads it from config.json. `rule` is "layer_types" in the
 * architecture's description. */
#pragma once

#include "export/settings.h"

#define FULL_ATTENTION "full_attention"

/* A new list of the kinds that the architecture has, FULL_ATTENTION first. */
json_t *layer_types_known(const json_t *rule);

/* How many layers the config gives a kind for; 0 if it gives none. */
size_t layer_types_count(JsonSettings *config, const json_t *rule);

/* The kind of one of `count` blocks, as a string of the description. Refuses a config that gives no
 * known kind for every block. */
const char *layer_type_of(JsonSettings *config, const json_t *rule, uint32_t block, uint32_t count);
