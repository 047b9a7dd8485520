/* The table of operations, as the code that runs graphs sees it. Each has a shape rule (its
 * constructor in ops.h), a forward pass, a backward pass and, unless it is slight, a cost. */
#pragma once

#include "nn/kernels/row_kernels.h"
#include "nn/loader.h"
#include "nn/ops/ops.h"
#include "nn/routing.h"

#include <string.h>

/* One node at work on one batch, or for a row function on one row of it. */
typedef struct {
    const Node *node;
    const Weights *weights;
    const Runtime *runtime;
    size_t rows, sequences, length; /* `length` tokens in each sequence */
    const uint32_t *tokens, *positions;

    const float *x[MAX_NODE_INPUTS]; /* the inputs' values */
    float *y;
    const float *dy; /* the gradients of the loss with respect to those */
    float *dx[MAX_NODE_INPUTS];

    Routing *routing; /* of a router, or of the routed rows that the node reads or writes */
    float *const *rope_tables;
    /* NULL, or cache_floats for each sequence, of which `n_past` tokens came before these. */
    float *cache;
    size_t n_past, max_length;
} OpCall;

static inline size_t cache_floats(const CacheShape *shape, size_t max_length)
{
    return shape->state + max_length * shape->n_head * (shape->key_dim + shape->value_dim);
}

struct Op {
    /* An operation that treats each row alone has these two, and is spread over threads for it. `y`
     * may be x[0], where both have the same width. backward_row fills every dx, or is NULL
     * where `backward` serves. */
    void (*forward_row)(const OpCall *call);
    void (*backward_row)(const OpCall *call);
    /* Any other has these. `backward` adds to every dx, and is NULL if there are none. */
    bool (*forward)(const OpCall *call, GError **error);
    bool (*backward)(const OpCall *call, GError **error);
    /* Multiply-adds for each token; NULL where those are slight. */
    uint64_t (*cost)(const Node *node, size_t length);

    bool backward_reads_x;
    bool backward_replaces_x;  /* it fills dx[0], which may be x[0]; no other node may read that */
    bool reads_weights_lazily; /* from their view, instead of from memory */

    /* NULL, or says that a column of y is proportional to one column of one input, on which no
     * other column depends otherwise. It returns that input, or NULL, and changes `column`. */
    const Node *(*proportional_to)(const Node *node, uint32_t *column);
};

/* The rows that code outside their own files tells apart. */
extern const Op OP_INPUT, OP_LINEAR, OP_ROUTER_LINEAR, OP_EXPERT_LINEAR, OP_NORM, OP_ACTIVATION,
    OP_SLICE, OP_DISPATCH, OP_ATTENTION, OP_DELTA_RULE, OP_SELECTIVE_SCAN, OP_SELECT_KEYS,
    OP_SOFT_CAP;

/* Sets to -infinity a token's scores for the keys, from `first_key` on, of the whole pools that its
 * row of op_select_keys leaves out. */
void selection_mask_scores(const float *selection, size_t top_k, size_t pool, size_t position,
                           size_t first_key, float *scores);

/* Whether a node's gradient starts from what later graphs left in its slot, and not from zero. */
static inline bool node_gradient_is_loaded(const Node *node)
{
    return node->is_result || (node->op == &OP_INPUT && !node->is_residual_input);
}

/* For the rules of proportion of operations that keep their first input's columns. */
static inline const Node *op_first_input(const Node *node, uint32_t *column G_GNUC_UNUSED)
{
    return node->inputs[0];
}

/* log(1 + exp(x)), in a form that cannot overflow. */
static inline float softplus(float x)
{
    return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
}

/* exp(log_decay), but 0 where a state would fade so fast that it turned subnormal. */
static inline float decay_factor(float log_decay)
{
    return log_decay < -25 ? 0 : expf(log_decay);
}

/* The two may be the same. */
static inline void floats_copy(float *to, const float *from, size_t count)
{
    if (to != from)
        memcpy(to, from, count * sizeof *to);
}

static inline void floats_zero(float *values, size_t count)
{
    memset(values, 0, count * sizeof *values);
}
