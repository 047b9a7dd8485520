/* Heads that share keys lie side by side in transformers: 0 0 1 1 2 2, by their keys. llama.cpp's
 * recurrent blocks want them dealt out: 0 1 2 0 1 2. */
#pragma once

#include "model/view.h"

typedef struct {
    size_t heads, keys; /* `keys` divides `heads` */
    size_t head_width;
    bool columns; /* the heads are the last columns; otherwise the last rows */
} HeadTiling;

/* It borrows the source. */
View *view_new_tiled(const View *source, HeadTiling tiling);
