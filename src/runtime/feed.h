/* A block's feed-forward half, between its norms: dense matrices, a mixture of experts, or the sum
 * of both. */
#pragma once

#include "runtime/block.h"

/* Whether the dense part multiplies its activations by the batch's `up`. */
bool block_is_gated(const Block *block);

/* From the batch's `normed` to the inputs of the last matrices. */
bool feed_expand(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error);
/* From those back to `normed`, which becomes the half's change to the residual. */
bool feed_contract(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error);
