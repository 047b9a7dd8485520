/* Runs a graph on a batch of sequences, forward and back.
 *
 *     pass_load(pass, block, state, first, count, 0);    the batch, at position 0 of the graph
 *     pass_run(pass, block->graph->node_count, NULL);    on to a later position
 *     pass_store(pass, state);
 *
 * A pass may stop at any group's position, be stored, and be loaded there again after the block's
 * weights have changed. Buffers are reused, so a node's value lasts only until its last use. */
#pragma once

#include "nn/hidden_state.h"
#include "nn/routing.h"

/* A graph with its weights in memory: a transformer block, the embedding or the final norm. All
 * zeros is an empty one. */
typedef struct {
    const Graph *graph;
    Weights *weights; /* by the index of their node */
    size_t capacity;
} Block;

/* Replaces whatever `block` held. */
bool block_read(Block *block, const Graph *graph, const Runtime *runtime, GError **error);
void block_clear(Block *block);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Block, block_clear)

static inline Weights *block_weights(const Block *block, const Node *node)
{
    return &block->weights[node->index];
}

/* What a group is about to multiply. */
typedef struct {
    const Block *block;
    const LinearGroup *group;
    const float *values; /* [rows, columns] */
    size_t rows, columns;
    const Routing *routing; /* NULL unless the group is GROUP_ROUTED */
} GroupInputs;

/* Calls come in order on the caller's thread, so they may use matmul and need no lock. */
typedef struct {
    bool (*see)(void *context, const GroupInputs *inputs, GError **error);
    void *context;
} InputObserver;

/* The gradient of the loss with respect to the output Y of a linear node or of an embedding lookup.
 * For Y = X Wᵀ, the weights' own gradient is dYᵀ X, which is left to whoever wants it. */
typedef struct {
    const Block *block;
    const Node *node;
    const LinearGroup *group; /* NULL for a lookup */
    size_t first_token;       /* of the batch, among all sequences */
    size_t rows;
    const float *inputs;    /* X: [rows, group->input->width]; NULL for a lookup */
    const float *gradients; /* dY: [rows, node->width], but see `indices` */
    const Routing *routing; /* NULL unless the group is GROUP_ROUTED */
    const uint32_t
        *indices; /* for a lookup: the table's row for each row of dY, which is as wide */
} OutputGradients;

/* Calls come in order on the caller's thread, and may not change weights. Each may be NULL. */
typedef struct {
    bool (*see_linear)(void *context, const OutputGradients *gradients, GError **error);
    bool (*see_lookup)(void *context, const OutputGradients *gradients, GError **error);
    /* From backward_run, once every sequence has been back through a block. */
    bool (*block_done)(void *context, const Block *block, GError **error);
    void *context;
} GradientObserver;

/* Callers may read these members. */
typedef struct {
    const Network *network;
    const Runtime *runtime;
    PassKind kind;
    size_t capacity, length; /* the most sequences in a batch, and the tokens of each */

    /* The batch at hand. */
    const Block *block;
    size_t first, sequences;
    size_t loaded_at, position; /* in the graph */
    const uint32_t *tokens;     /* [sequences, length], for the embedding's graph */

    /* To go on from earlier tokens; see pass_keep_caches. */
    GHashTable *caches;
    size_t n_past, max_length;

    float *memory;
    size_t token_floats;
    float *rope_tables[ROPE_KINDS];
    uint32_t *positions; /* [capacity, length]: each token's, in its sequence */
    GArray *routings;    /* of Routing, by the index of their router's node */
} Pass;

/* For any graph of the network, and batches of up to `sequences`. Only a PASS_BACKWARD keeps the
 * values that pass_backward needs. The runtime must outlive the result. */
Pass *pass_new(const Network *network, PassKind kind, size_t sequences, size_t length,
               const Runtime *runtime, GError **error);
void pass_free(Pass *pass);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pass, pass_free)
/* What such a pass takes for each token, in the network's blocks. */
uint64_t pass_token_bytes(const Network *network, PassKind kind);

/* Takes `count` sequences from `first` on, as the state holds them at a position of the graph. */
bool pass_load(Pass *pass, const Block *block, const HiddenState *state, size_t first, size_t count,
               size_t position, GError **error);
/* Computes the nodes up to a position. `observer` may be NULL. */
bool pass_run(Pass *pass, size_t position, const InputObserver *observer, GError **error);
/* What a group multiplies, once that has been computed. */
GroupInputs pass_inputs(const Pass *pass, const LinearGroup *group);
/* Computes one later node and only what it depends on. The batch cannot go on after that. */
bool pass_peek(Pass *pass, const Node *node, GError **error);
/* Keeps what has been computed since the load, and is needed from here on. Between sublayers that
 * is the residual, and any cross-layer state. Routed rows cannot be stored. */
bool pass_store(const Pass *pass, HiddenState *state, GError **error);

/* A node's value, which the caller may change. A group's input is there at the group's position, as
 * is its residual_in. The input of a group that ends its sublayer stays until the sublayer's end.
 */
float *pass_values(const Pass *pass, const Node *node);

/* Computes a routed group's input for one expert alone, as if it had been sent `count` tokens. The
 * caller has put their rows in the input of group->dispatch, after a load of the same block, and
 * `count` is at most capacity * length. The result is in pass_values(group->input). */
bool pass_run_expert(Pass *pass, const LinearGroup *group, size_t expert, size_t count,
                     GError **error);

/* Takes a batch back through its graph, after a load at position 0. It first computes whatever
 * values it needs, unless the batch has run already. `gradients` holds those of the graph's
 * results, and gets those of its inputs. If it is NULL, the caller has run the batch to its end and
 * filled pass_gradients(graph->output). `observer` may be NULL. */
bool pass_backward(Pass *pass, HiddenState *gradients, const GradientObserver *observer,
                   GError **error);
float *pass_gradients(const Pass *pass, const Node *node);

/* Makes a pass keep each stateful operation's cache, for sequences of up to `max_length` tokens.
 * The caller sets n_past to the tokens that came before the batch's. */
bool pass_keep_caches(Pass *pass, size_t max_length, GError **error);
