/* Gated DeltaNet, which a recurrent block has in the place of attention: a short convolution over
 * queries, keys and values, the delta rule in each head, and a gated norm.
 *
 * The block's `heads` have values, and its `kv_heads` have queries and keys. A token's row of the
 * batch's `qkv` holds the queries, keys and values, then the gates, then a decay and a blend for
 * each head. */
#pragma once

#include "nn/block.h"

/* Those that are convolved. */
static inline size_t delta_net_channels(const BlockShape *shape)
{
    return (2 * shape->kv_heads + shape->heads) * shape->head_width;
}

static inline size_t delta_net_qkv_width(const BlockShape *shape)
{
    return delta_net_channels(shape) + shape->heads * (shape->head_width + 2);
}

/* What a sequence keeps from one batch to the next: every head's state, and its last inputs. */
static inline size_t delta_net_cache_floats(const BlockShape *shape)
{
    return shape->heads * shape->head_width * shape->head_width +
           shape->convolution * delta_net_channels(shape);
}

/* From the batch's `qkv`, which it leaves alone, to its `mixed`. */
bool delta_net_apply(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error);

/* Follows that on whole sequences. The batch's `mixed` now holds its gradient, and `gradient` gets
 * that of `qkv`. */
bool delta_net_backward(const Block *block, TokenBatch *batch, float *gradient,
                        const Runtime *runtime, GError **error);
