/* How each block of a GGUF language model attends. llama.cpp works much of this out from a block's
 * number, so it is not all in the file. */
#pragma once

#include "container/gguf/metadata.h"

#include <jansson.h>

/* As in transformers' layer_types. Linear attention is a recurrence, with a state and no KV cache.
 * A block with ATTENTION_NONE is only an MLP or a mixture of experts. */
typedef enum { ATTENTION_FULL, ATTENTION_SLIDING, ATTENTION_LINEAR, ATTENTION_NONE } AttentionType;

typedef struct {
    AttentionType attention;
    size_t window;   /* how many tokens one attends to, itself included; 0 for all before it */
    size_t kv_block; /* whose keys and values it attends to: its own index, or an earlier one */
    bool shares_kv;  /* later blocks attend to its keys and values */
} BlockAttention;

/* Whether an architecture's options say which of its blocks are recurrent. */
bool block_attention_knows_recurrence(const json_t *options);

/* A new array, for `count` blocks. `options` is "runtime" in the architecture's description, or
 * NULL if it has none. `count` loses the blocks of a multi-token prediction head, which come last.
 */
BlockAttention *block_attention_read(const GgufMetadata *metadata, const json_t *options,
                                     size_t *count);
