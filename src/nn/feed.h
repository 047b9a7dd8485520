/* A block's feed-forward stage, between its norms: dense matrices, a mixture of experts, or the sum
 * of both. */
#pragma once

#include "nn/block.h"

/* Whether the dense part multiplies its activations by the batch's `up`. */
bool block_is_gated(const Block *block);

/* From the batch's `normed` to the inputs of the last matrices. */
bool feed_expand(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error);
/* From those back to `normed`, which becomes the stage's change to the residual. */
bool feed_contract(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error);

/* The way back through a sum of both, which was kept. The batch's `normed` comes as the gradient of
 * the sum, and becomes that of the dense outputs; the mixture's `outputs` get theirs. */
bool feed_split_gradient(const Block *block, TokenBatch *batch, const Overwritten *kept,
                         const Runtime *runtime, GError **error);
/* Follows mixture_backward: adds what goes back through the mixture and the dense share to a
 * token's gradients. `entered` is its residual, as the stage found it. */
void feed_join_gradient(const Block *block, const TokenBatch *batch, const Overwritten *kept,
                        size_t token, const float *entered, float *of_normed, float *of_residual);
