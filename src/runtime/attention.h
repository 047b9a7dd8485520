/* Causal attention with shared keys, within a window where the block has one. */
#pragma once

#include "runtime/block.h"

/* A token's queries, then its keys, then its values. */
static inline size_t attention_qkv_width(const Network *network)
{
    return (network->heads + 2 * network->kv_heads) * network->head_width;
}

/* A token's keys and values. */
static inline size_t attention_cache_width(const Network *network)
{
    return 2 * network->kv_heads * network->head_width;
}

/* From the batch's `qkv`, which it normalises and turns, to its `mixed`. */
bool attention_apply(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error);

/* Follows attention_apply on whole sequences, which filled `kept`. The batch's `mixed` now holds
 * its gradient, and `gradient` gets that of `qkv` as it first was. */
bool attention_backward(const Block *block, TokenBatch *batch, const Overwritten *kept,
                        float *gradient, const Runtime *runtime, GError **error);
