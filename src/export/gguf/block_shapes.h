/* The kind and sizes of each block of a GGUF language model, as llama.cpp reads them. */
#pragma once

#include "container/gguf/metadata.h"

#include <jansson.h>

/* Sizes are as the file states them, up to UINT32_MAX, and 0 where it does not. */
typedef struct {
    /* It has a state instead of a cache. Its `heads` have values, and its `kv_heads` have queries
     * and keys. */
    bool recurrent;
    size_t heads, kv_heads, head_width, value_width;
    size_t convolution; /* the tokens that a recurrent block's inputs are mixed from */
    size_t window;      /* how many tokens one attends to, itself included; 0 for all before it */
    size_t feed_width;  /* of the dense matrices; 0 where there are only experts */
    /* It attends to the keys and values of the block `lender`, or others attend to its own. */
    bool borrows, lends;
    size_t lender;
} BlockShape;

/* A new array, for `count` blocks. `manners` is "runtime" in the architecture's description, or
 * NULL if it has none. `count` becomes the number that predict the next token: those after them
 * are a multi-token head's. */
BlockShape *block_shapes_read(const GgufMetadata *metadata, const char *architecture,
                              const json_t *manners, size_t *count);
