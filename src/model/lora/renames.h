/* Diffusers' names for the layers that a single-file checkpoint names otherwise, or fuses, from
 * data/lora_renames.json. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

typedef struct {
    char *layer; /* the checkpoint's name, with underscores or dots */
    /* The module is a part of a fused layer if `square` is not negative. It starts after that many
     * square matrices, and is one more of them, or else runs `to_the_end`. */
    int square;
    bool to_the_end;
    /* A modulation of just a shift and a scale has them in the other order than in diffusers. */
    bool shift_first;
} DiffusersRename;

/* Every layer that the module could be, in any family: a new array of DiffusersRename. */
GArray *renames_find(json_t *table, const char *module);
