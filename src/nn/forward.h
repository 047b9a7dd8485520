/* The forward pass, a block at a time over all sequences: each weight is read once, and memory
 * follows one block. */
#pragma once

#include "nn/activations.h"
#include "nn/block.h"

/* Every step below. The result is what the output layer multiplies. It adds the network's
 * block_weights to the progress's `done`, a batch at a time; the total is the caller's to set.
 * `observer` may be NULL. */
Activations *forward_run(const Network *network, const Sequences *sequences,
                         const Observer *observer, const Runtime *runtime, GError **error);

/* The steps, for a caller that changes a block between passes or keeps two sets of streams. */

/* Refuses a token that the model lacks. */
Activations *forward_embed(const Network *network, const Sequences *sequences,
                           const Runtime *runtime, GError **error);
/* One token's stream, from its row of the embedding and the network's `positions`. */
void forward_embed_token(const Network *network, const float *row, const Weights *positions,
                         size_t position, float *residual);
/* A batch that suits these streams. */
TokenBatch *forward_batch(const Network *network, const Activations *streams,
                          const Runtime *runtime, GError **error);
/* Takes every sequence through a block. With `last` other than TAP_NONE it stops at that tap and
 * leaves the streams and the progress as they were. */
bool forward_block(const Block *block, Activations *streams, TokenBatch *batch,
                   const Observer *observer, Tap last, const Runtime *runtime, GError **error);
/* Applies the last norm, and shows TAP_OUTPUT. */
bool forward_finish(Activations *streams, TokenBatch *batch, const Observer *observer,
                    const Runtime *runtime, GError **error);

/* Whether logits are other than the output layer's products. */
static inline bool forward_bends_logits(const Network *network)
{
    return network->logit_cap > 0 || network->logit_scale != 1;
}

/* The logits of a slab of the vocabulary, which is weights_read of the network's `output`, for
 * `count` rows from finished streams: count by the slab's rows. */
bool forward_logits(const Network *network, const Weights *slab, const float *hidden, size_t count,
                    float *logits, const Runtime *runtime, GError **error);
