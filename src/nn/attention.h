/* Causal attention with shared keys, within a window where the block has one. */
#pragma once

#include "nn/block.h"

/* A token's keys and values. */
static inline size_t attention_cache_width(const BlockShape *shape)
{
    return 2 * shape->kv_heads * shape->head_width;
}

/* A token's queries, with any gates, then its keys and its values unless those are borrowed. */
static inline size_t attention_qkv_width(const Network *network, const BlockShape *shape)
{
    return (network->gated_queries ? 2 : 1) * shape->heads * shape->head_width +
           (shape->borrows ? 0 : attention_cache_width(shape));
}

/* From the batch's `qkv`, which it normalises and turns, to its `mixed`. */
bool attention_apply(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error);

/* Follows attention_apply on whole sequences, which filled `kept`. The batch's `mixed` now holds
 * its gradient, and `gradient` gets that of `qkv` as it first was. `of_carried` is the gradient of
 * the carried keys: a block that borrows them adds to it, and one that lends them starts from it.
 */
bool attention_backward(const Block *block, TokenBatch *batch, const Overwritten *kept,
                        float *gradient, float *of_carried, const Runtime *runtime, GError **error);
