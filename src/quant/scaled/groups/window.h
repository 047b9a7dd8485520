/* Shows up to LANES groups of any length side by side, a part at a time. */
#pragma once

#include "quant/ggml/tile.h"
#include "quant/scaled/group_spec.h"

#include <sys/param.h>

enum { WINDOW = 128 };

typedef struct {
    Groups groups;
    size_t start, length; /* of the part that is shown */
    Floats weights[WINDOW];
} GroupWindow;

static inline void window_open(GroupWindow *window, Groups groups)
{
    window->groups = groups;
    window->start = window->length = 0;
}

static inline void window_move(GroupWindow *window, size_t start)
{
    Groups groups = window->groups;
    if (window->length > 0 && window->start == start)
        return;
    window->start = start;
    window->length = MIN(WINDOW, groups.length - start);
    if (groups.count == LANES && window->length % 4 == 0) {
        tile_load_apart(groups.weights + start, groups.length, window->length, window->weights);
        return;
    }
    float gathered[LANES * WINDOW];
    size_t padded = roundup(window->length, 4);
    memset(gathered, 0, LANES * padded * sizeof(float));
    for (size_t lane = 0; lane < groups.count; lane++)
        memcpy(gathered + lane * padded, groups.weights + lane * groups.length + start,
               window->length * sizeof(float));
    tile_load(gathered, padded, window->weights);
}
