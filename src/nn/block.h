/* One transformer block: its weights in memory, and a batch of tokens taken through it. */
#pragma once

#include "nn/carried.h"
#include "nn/weights.h"

typedef struct {
    const Network *network;
    size_t index;
    Weights modules[MODULE_COUNT];
} Block;

/* Replaces whatever `block` held. It starts zeroed. */
bool block_read(Block *block, const Network *network, size_t index, const Runtime *runtime,
                GError **error);
void block_clear(Block *block);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Block, block_clear)

static inline const BlockShape *block_shape(const Block *block)
{
    return &block->network->blocks[block->index].shape;
}

/* A token's floats: what the first matrices give, what the heads make of that, and the inner rows
 * of the dense matrices. */
BlockSize block_qkv_width, block_mixed_width, block_feed_width;
/* What a sequence of up to `longest` tokens keeps in a block, from one batch to the next. */
size_t block_cache_floats(const BlockShape *shape, size_t longest);

static inline bool block_has_experts(const Block *block)
{
    return block->modules[MODULE_ROUTER].tensor != NULL;
}

typedef struct Mixture Mixture;

/* Rows that a batch's way through a block overwrites, and that its way back needs. */
typedef struct {
    float *qkv;               /* before the heads' norms, where there are any */
    float *mixed;             /* where queries are gated */
    float *gate, *input_gate; /* before the activation */
    float *dense, *experts;   /* the two parts of the feed-forward stage, where it has both */
    float *changes[STAGES_IN_BLOCK]; /* what each stage gave its post norm, where it has one */
} Overwritten;

/* The same positions of some sequences, and the memory for working on them. Every array has a
 * dense row for each token, one sequence after another. */
typedef struct {
    const Network *network;
    size_t sequences;
    size_t position, length; /* of the tokens within each sequence */
    float *residual;

    Carried carried; /* the block's at hand */

    /* To go on from earlier positions: block_cache_floats for each sequence, of the next block or
     * of its lender. NULL when sequences are taken whole. */
    float *cache;
    size_t longest;

    float *normed, *qkv, *mixed, *gate, *up, *input_gate;
    Mixture *mixture;            /* NULL for a network without experts */
    float *turns, *window_turns; /* tables from rotary_table */
    const Overwritten *kept;     /* where to copy those rows, or NULL */
} TokenBatch;

/* With room for `length` tokens each of up to `sequences`, which will grow to `longest`. */
TokenBatch *batch_new(const Network *network, size_t sequences, size_t length, size_t longest,
                      GError **error);
void batch_free(TokenBatch *batch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TokenBatch, batch_free)
/* Moves the batch's sequences, from `first` on, with what they carry for a block. */
bool batch_read(TokenBatch *batch, const Activations *streams, size_t block, size_t first,
                GError **error);
bool batch_write(const TokenBatch *batch, Activations *streams, size_t block, size_t first,
                 GError **error);
/* What a batch takes for each token. */
uint64_t batch_token_bytes(const Network *network);

/* What some matrices are about to multiply. */
typedef struct {
    const Block *block; /* NULL at TAP_OUTPUT */
    Tap tap;
    const float *values; /* tokens by columns */
    size_t tokens, columns;
} Inputs;

/* Calls come in order on the caller's thread, so they may use matmul and need no lock. Each
 * function may be NULL. */
typedef struct {
    bool (*see)(void *context, const Inputs *inputs, GError **error);
    void *context;
    /* With TAP_DOWN: the mixture's `wide` and `active` rows are its experts' inputs. */
    bool (*see_experts)(void *context, const Block *block, const Mixture *mixture, GError **error);
} Observer;

/* Adds the block's work to the batch's residual. With `last` other than TAP_NONE it stops once the
 * observer has seen that tap, and the residual is of no further use. `observer` may be NULL. */
bool block_apply(const Block *block, TokenBatch *batch, const Observer *observer, Tap last,
                 const Runtime *runtime, GError **error);

/* The steps of that. Each of a block's stages has a first tap and a last, and adds to the residual:
 * attention or recurrence, feed-forward, and in some networks the block's own inputs. */

static inline size_t tap_stage(Tap tap)
{
    return (size_t)(tap - TAP_QKV) / 2;
}

static inline bool tap_ends_stage(Tap tap)
{
    return tap == TAP_ATTENTION_OUTPUT || tap == TAP_DOWN || tap == TAP_INPUT_PROJECTION;
}

/* The modules that end the stage of either of its taps. */
static inline ModuleKind stage_matrix(Tap tap)
{
    return tap < TAP_UP           ? MODULE_ATTENTION_OUTPUT
           : tap < TAP_INPUT_GATE ? MODULE_DOWN
                                  : MODULE_INPUT_PROJECTION;
}

static inline ModuleKind stage_post_norm(Tap tap)
{
    return tap < TAP_UP           ? MODULE_POST_ATTENTION_NORM
           : tap < TAP_INPUT_GATE ? MODULE_POST_FEED_NORM
                                  : MODULE_POST_INPUT_NORM;
}

/* What multiplies the residual at the end of a stage. */
float stage_output_scale(const Block *block, Tap tap);

size_t tap_columns(const Network *network, size_t block, Tap tap);
/* Where the batch holds a tap's inputs. */
float *batch_inputs(const TokenBatch *batch, Tap tap);

/* Computes a stage's first inputs from the residual, or its last from its first. */
bool block_reach(const Block *block, TokenBatch *batch, Tap tap, const Runtime *runtime,
                 GError **error);
/* Multiplies a stage's last inputs, and adds the result to the residual. */
bool block_end_stage(const Block *block, TokenBatch *batch, Tap tap, const Runtime *runtime,
                     GError **error);
