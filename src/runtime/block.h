/* One transformer block: its weights in memory, and a batch of tokens taken through it. */
#pragma once

#include "runtime/weights.h"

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

static inline bool block_has_experts(const Block *block)
{
    return block->modules[MODULE_ROUTER].tensor != NULL;
}

typedef struct Mixture Mixture;

/* Rows that a batch's way through a block overwrites, and that its way back needs. */
typedef struct {
    float *qkv;        /* before the heads' norms, where there are any */
    float *gate;       /* before the activation */
    float *changes[2]; /* what each half gave its post norm, where it has one */
} Overwritten;

/* The same positions of some sequences, and the memory for working on them. Every array has a
 * dense row for each token, one sequence after another. */
typedef struct {
    const Network *network;
    size_t sequences;
    size_t position, length; /* of the tokens within each sequence */
    float *residual;

    /* To go on from earlier positions: the next block's keys and values, a row of both for each of
     * `longest` positions of each sequence. NULL when sequences are taken whole. */
    float *cache;
    size_t longest;

    float *normed, *qkv, *mixed, *gate, *up;
    Mixture *mixture;            /* NULL for a network without experts */
    float *turns, *window_turns; /* tables from rotary_table */
    const Overwritten *kept;     /* where to copy those rows, or NULL */
} TokenBatch;

/* With room for `length` tokens each of up to `sequences`, which will grow to `longest`. */
TokenBatch *batch_new(const Network *network, size_t sequences, size_t length, size_t longest,
                      GError **error);
void batch_free(TokenBatch *batch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TokenBatch, batch_free)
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
    /* Once every sequence has been through a block, whose weights are still in memory. */
    bool (*block_done)(void *context, Block *block, GError **error);
    void *context;
    /* With TAP_DOWN: the mixture's `wide` and `active` rows are its experts' inputs. */
    bool (*see_experts)(void *context, const Block *block, const Mixture *mixture, GError **error);
} Observer;

/* Adds the block's work to the batch's residual. With `last` other than TAP_NONE it stops once the
 * observer has seen that tap, and the residual is of no further use. `observer` may be NULL. */
bool block_apply(const Block *block, TokenBatch *batch, const Observer *observer, Tap last,
                 const Runtime *runtime, GError **error);

/* The steps of that. A block has two halves, each with a first tap and a last. */

static inline bool tap_ends_half(Tap tap)
{
    return tap == TAP_ATTENTION_OUTPUT || tap == TAP_DOWN;
}

/* The modules that end the half with this last tap. */
static inline ModuleKind half_matrix(Tap tap)
{
    return tap == TAP_DOWN ? MODULE_DOWN : MODULE_ATTENTION_OUTPUT;
}

static inline ModuleKind half_post_norm(Tap tap)
{
    return tap == TAP_DOWN ? MODULE_POST_FEED_NORM : MODULE_POST_ATTENTION_NORM;
}

size_t tap_columns(const Network *network, Tap tap);
/* Where the batch holds a tap's inputs. */
float *batch_inputs(const TokenBatch *batch, Tap tap);

/* Computes a half's first inputs from the residual, or its last from its first. */
bool block_reach(const Block *block, TokenBatch *batch, Tap tap, const Runtime *runtime,
                 GError **error);
/* Multiplies a half's last inputs, and adds the result to the residual. */
bool block_end_half(const Block *block, TokenBatch *batch, Tap tap, const Runtime *runtime,
                    GError **error);
