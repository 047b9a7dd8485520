/* The inputs that a network may give each block of its own. They depend on the token alone: its row
 * of a second embedding, plus a normalised projection of its first. */
#pragma once

#include "nn/activations.h"
#include "nn/weights.h"

/* All zeros is one for a network that has none. */
typedef struct {
    const Network *network;
    size_t columns; /* of a token's row, which has every block's inputs in turn */
    Weights projection, norm;
    float *rows, *projected; /* for each token */
    float *part;             /* one block's share of `rows` */
} BlockInputs;

/* With room for so many tokens. */
bool block_inputs_start(BlockInputs *inputs, const Network *network, size_t tokens,
                        const Runtime *runtime, GError **error);
void block_inputs_clear(BlockInputs *inputs);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BlockInputs, block_inputs_clear)

/* Fills `rows`. The tokens' ids are `stride` apart, and `embedded` has their first residuals. */
bool block_inputs_find(BlockInputs *inputs, const uint32_t *ids, size_t stride,
                       const float *embedded, size_t tokens, const Runtime *runtime,
                       GError **error);
/* Copies out one block's, as dense rows. */
void block_inputs_take(const BlockInputs *inputs, size_t block, size_t tokens, float *taken);
/* Puts `rows` beside the streams, as those of one sequence. */
bool block_inputs_store(const BlockInputs *inputs, Activations *streams, size_t sequence,
                        GError **error);

/* The way back for one sequence, from what lies beside `gradients`. It adds to `of_embedded`, and
 * leaves in `rows` the gradients of the second embedding's rows. */
bool block_inputs_backward(BlockInputs *inputs, const Activations *gradients, size_t sequence,
                           const float *embedded, float *of_embedded, const Runtime *runtime,
                           GError **error);
