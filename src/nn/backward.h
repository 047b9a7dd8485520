/* The backward pass: how a loss changes with the output of every matrix. Weights' gradients follow
 * from those and the inputs, and are left to whoever wants them. */
#pragma once

#include "nn/forecast.h"
#include "nn/forward.h"

/* One matrix at work on some whole sequences. */
typedef struct {
    const Block *block;
    ModuleKind kind;
    size_t first_token, tokens; /* among all that the pass takes; in a block alone, from 0 */
    const float *inputs;        /* dense rows of the matrix's columns */
    /* Of the outputs of these rows. A matrix that holds both gate and up is shown in two parts. */
    const float *gradients;
    size_t first_row, rows, stride;
} Gradients;

/* A stack of experts at work on some whole sequences. Rows are dense, one for each visit. */
typedef struct {
    const Block *block;
    ModuleKind kind;
    const Mixture *mixture;
    const float *inputs, *gradients;
} ExpertGradients;

/* Calls come in order on the caller's thread. Each function may be NULL. None may change weights.
 */
typedef struct {
    bool (*see)(void *context, const Gradients *gradients, GError **error);

    /* The rest is for backward_run. */

    /* Before any block: the output layer at work on some tokens, for a slab of the vocabulary.
     * `shares` is tokens by the slab's rows, and holds the model's probabilities. `slopes` is
     * NULL, or like it holds the derivatives of the logits' scale and cap. */
    bool (*see_output)(void *context, const Inputs *inputs, size_t first_token, size_t first_row,
                       size_t rows, const float *shares, const float *slopes, GError **error);
    /* Once every sequence has been back through a block, whose weights are still in memory. */
    bool (*block_done)(void *context, const Block *block, GError **error);
    /* Last: the gradients of the rows that the embedding gave, for every token. */
    bool (*see_embedding)(void *context, const Activations *gradients, GError **error);
    void *context;
    size_t unscored; /* tokens at the start of each sequence whose predictions the loss omits */

    /* As `see`, for a mixture. Its router is not shown. */
    bool (*see_experts)(void *context, const ExpertGradients *gradients, GError **error);
    /* Before see_embedding: likewise for the network's input_embedding, a sequence at a time. */
    bool (*see_input_embedding)(void *context, size_t sequence, const float *gradients,
                                GError **error);
} GradientObserver;

/* What a batch's way forward through one block leaves for its way back. */
typedef struct Tape Tape;

uint64_t tape_token_bytes(const Network *network);
/* With room for the sequences that the batch now has. */
Tape *tape_new(const TokenBatch *batch, GError **error);
/* The gradients of what the batch carries. They start as zeros, and block_backward updates them. */
const Carried *tape_carried_gradients(const Tape *tape);
void tape_free(Tape *tape);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tape, tape_free)

/* As block_apply, for whole sequences. */
bool block_record(const Block *block, TokenBatch *batch, Tape *tape, const Runtime *runtime,
                  GError **error);
/* The same for a caller that only goes back: it leaves the batch's residual unfinished. */
bool block_retrace(const Block *block, TokenBatch *batch, Tape *tape, const Runtime *runtime,
                   GError **error);
/* Follows either, once. `gradient` is like the batch's residual: it comes as that of what left the
 * block, and becomes that of what entered it. `observer` may be NULL. */
bool block_backward(const Block *block, TokenBatch *batch, Tape *tape, float *gradient,
                    const GradientObserver *observer, const Runtime *runtime, GError **error);

/* What backward_run costs, and how many times it adds block_weights to the progress's `done`. */
Forecast backward_forecast(const Network *network, size_t count, size_t length,
                           const Runtime *runtime);
enum { BACKWARD_PASSES = 3 };

/* The loss is the summed cross-entropy of labels that are sampled from the model's own predictions,
 * from a fixed seed. So a gradient's mean square is the curvature of the KL divergence.
 * Predictions that are not finite are refused as STATUS_DAMAGED. */
bool backward_run(const Network *network, const Sequences *sequences,
                  const GradientObserver *observer, const Runtime *runtime, GError **error);
