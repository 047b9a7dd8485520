/* How each block of a GGUF language model attends. llama.cpp works much of this out from a block's
 * number, so it is not all in the file. */
#pragma once

#include "container/gguf/metadata.h"

#include <jansson.h>

/* As in transformers' layer_types. Linear attention is a recurrence, with a state and no KV cache.
 */
typedef enum { ATTENTION_FULL, ATTENTION_SLIDING, ATTENTION_LINEAR } AttentionType;

typedef struct {
    AttentionType attention;
    size_t window;   /* how many tokens one attends to, itself included; 0 for all before it */
    size_t kv_block; /* whose keys and values it attends to: its own index, or an earlier one */
    bool shares_kv;  /* later blocks attend to its keys and values */
} BlockAttention;

/* A new array, for `count` blocks. `options` is "runtime" in the architecture's description, or
 * NULL if it has none. `count` loses the blocks of a multi-token prediction head, which come last.
 */
BlockAttention *block_attention_read(const GgufMetadata *metadata, const json_t *options,
                                     size_t *count);
