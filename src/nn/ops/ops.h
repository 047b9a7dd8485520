/* The operations that layers are written in. Each adds a node to a graph, and returns it. Shapes
 * are given for one token. Those with a `name` take a tensor of the graph's block: "ffn_up" is
 * blk.N.ffn_up.weight, with blk.N.ffn_up.bias if the model has that. A tensor that is missing or of
 * the wrong shape is the loader's to report, so no call fails. */
#pragma once

#include "nn/graph.h"
#include "nn/ops/rope.h"

/* The value that an earlier graph left in a slot. */
Node *op_input(Graph *graph, int slot, size_t width);
/* The row of an embedding [rows, width] for each token, or for its position. */
Node *op_token_lookup(Graph *graph, const char *name, size_t rows, size_t width);
Node *op_position_lookup(Graph *graph, const char *name, size_t rows, size_t width);
/* The row of a claimed embedding for the token after each. */
Node *op_next_token_lookup(Graph *graph, const ExportTensor *embedding, size_t width);
/* An embedding's first row, for every token. */
Node *op_first_row(Graph *graph, const char *name, size_t rows, size_t width);

/* W x + bias.  W: [rows, x->width] */
Node *op_linear(Graph *graph, const char *name, Node *x, size_t rows);
/* W x[s], for each stream s.  W: [rows, x->width / n_stream] */
Node *op_stream_linear(Graph *graph, const char *name, Node *x, size_t n_stream, size_t rows);
/* op_linear for a matrix that scores or gates experts. It is always multiplied in float32. */
Node *op_router_linear(Graph *graph, const char *name, Node *x, size_t rows);
/* W[e] x + bias[e], for routed rows and their expert e.  W: [n_expert, rows, x->width] */
Node *op_expert_linear(Graph *graph, const char *name, Node *x, size_t rows);
/* W[h] x[h], for each head h.  x: [n_head, columns], W: [n_head, rows, columns], or the same
 * rows as one matrix */
Node *op_head_linear(Graph *graph, const char *name, Node *x, size_t n_head, size_t rows);

typedef struct {
    size_t dim;   /* each run of so many columns is normalized alone */
    bool centred; /* LayerNorm, and not RMSNorm */
    float epsilon;
} NormOptions;

/* With the gains [dim] of `name`, or with none if that is NULL. */
Node *op_norm(Graph *graph, const char *name, Node *x, NormOptions options);

typedef enum { ACTIVATION_SILU, ACTIVATION_GELU, ACTIVATION_SQUARED_RELU } ActivationKind;

/* activation(x), times `up` unless that is NULL. */
Node *op_activation(Graph *graph, ActivationKind kind, Node *x, Node *up);
Node *op_sigmoid(Graph *graph, Node *x);
Node *op_softplus(Graph *graph, Node *x);
/* limit * tanh(x / limit) */
Node *op_soft_cap(Graph *graph, Node *x, float limit);
/* Either bound may be infinite. */
Node *op_clamp(Graph *graph, Node *x, float least, float greatest);

Node *op_add(Graph *graph, Node *a, Node *b);
/* `b` is as wide as `a`, or has one number for each of a's heads, or one for all. */
Node *op_mul(Graph *graph, Node *a, Node *b);
Node *op_scale(Graph *graph, Node *x, float factor);
Node *op_shift(Graph *graph, Node *x, float addend);
/* x (1 + beta ln(1 + floor((position + offset) / period))), which sharpens late queries. */
Node *op_temperature(Graph *graph, Node *x, float beta, size_t period, size_t offset);
/* These two take a tensor's whole name. The first is of `count` numbers: x->width, or 1. */
Node *op_mul_tensor(Graph *graph, const char *name, Node *x, size_t count);
Node *op_add_tensor(Graph *graph, const char *name, Node *x);
/* Times a matrix [n_head, count], which has one factor for each head, or one for each column. */
Node *op_mul_heads(Graph *graph, const char *name, Node *x, size_t n_head, size_t count);

/* Of each of x's heads, `count` columns from `first` on. */
Node *op_slice(Graph *graph, Node *x, size_t n_head, size_t first, size_t count);
Node *op_repeat(Graph *graph, Node *x, size_t times);
/* Each head of `a`, followed by the same head of `b`. */
Node *op_concat(Graph *graph, Node *a, Node *b, size_t n_head);

/* Rotates the first dimensions of each of x's heads. */
Node *op_rope(Graph *graph, Node *x, size_t n_head, RopeKind kind);

typedef struct {
    bool at_end; /* it rotates a head's last dimensions */
    bool undoes; /* by the opposite angles */
    size_t pool; /* 0, or a row has the position of the first token in its pool of so many */
} RopeUse;

Node *op_rope_as(Graph *graph, Node *x, size_t n_head, RopeKind kind, RopeUse use);

typedef struct {
    size_t n_head;
    size_t pool;  /* the consecutive tokens that share one key, which is in the last one's row */
    size_t top_k; /* the pools that are chosen */
} IndexerOptions;

#define NO_POOL (-1.0F)

/* Chooses pools of earlier tokens for sparse attention. Its value is their numbers, and then
 * NO_POOL: [top_k].  q: [n_head, k->width], weights: [n_head], or NULL for ones */
Node *op_select_keys(Graph *graph, Node *q, Node *k, Node *weights, IndexerOptions options);

typedef struct {
    size_t n_head, n_head_kv, key_dim, value_dim;
    size_t window;    /* how many tokens one attends to, itself included; 0 for all before it */
    float scale, cap; /* of the scores; the cap is 0 for none */
    const Node *cache_owner; /* NULL, or the earlier block's attention that has the same k and v */
    /* NULL, or the value of op_select_keys. A token then attends only to those pools, of `pool`
     * tokens each, and to the tokens after the last whole pool. It cannot go with a cap. */
    const Node *selection;
    size_t pool;
    bool chunked; /* windows do not slide, but start at the multiples of their length */
    /* Later tokens are attended to as well, and a window reaches half its length to each side. */
    bool bidirectional;
    const char *sinks; /* NULL, or the whole name of a tensor [n_head] */
} AttentionOptions;

/* q: [n_head, key_dim], k: [n_head_kv, key_dim], v: [n_head_kv, value_dim].
 * If `v` is NULL, the first value_dim columns of each key are its value. */
Node *op_attention(Graph *graph, Node *q, Node *k, Node *v, AttentionOptions options);

/* A causal convolution of each column over `kernel` tokens.  W: [x->width, kernel] */
Node *op_convolution(Graph *graph, const char *name, Node *x, size_t kernel);
/* The same over tokens that lie `dilation` apart. */
Node *op_dilated_convolution(Graph *graph, const char *name, Node *x, size_t kernel,
                             size_t dilation);

typedef struct {
    size_t n_head, n_head_k, head_dim;
    bool grouped; /* head h has key h / (n_head / n_head_k); otherwise key h % n_head_k */
} DeltaRuleOptions;

/* q, k: [n_head_k, head_dim], v: [n_head, head_dim], beta: [n_head], log_decay: either shape */
Node *op_delta_rule(Graph *graph, Node *q, Node *k, Node *v, Node *log_decay, Node *beta,
                    DeltaRuleOptions options);

typedef struct {
    size_t n_head, n_group, state_dim; /* head h is of group h / (n_head / n_group) */
} ScanOptions;

/* Mamba2's recurrence.  x: [n_head, head_dim], b and c: [n_group, state_dim], log_decay: [n_head]
 */
Node *op_selective_scan(Graph *graph, Node *x, Node *b, Node *c, Node *log_decay,
                        ScanOptions options);

typedef struct {
    size_t n_used;
    bool sigmoid;                 /* gives the probabilities, and not a softmax */
    size_t n_group, n_group_used; /* experts are chosen from the best groups only; or 0 */
    bool normalized;              /* the chosen experts' probabilities are divided by their sum */
    float scale;
    /* Whole names of tensors [n_expert], which the model need not have. Either may be NULL. */
    const char *bias;          /* added to the probabilities for choosing only */
    const char *expert_scales; /* multiply the weights */
    bool root_softplus;        /* gives the probabilities, in place of either */
    /* NULL, or the whole name of a table [n_vocab, n_used] of each token's experts. The logits then
     * only weigh them, and there are no expert_scales. */
    const char *table;
    bool weighs_inputs; /* the weights multiply the experts' inputs, and not their outputs */
} RouteOptions;

/* Chooses each token's experts from their logits. Its value is their weights: [n_used]. */
Node *op_route(Graph *graph, Node *logits, RouteOptions options);
/* From a row for each token to routed rows. */
Node *op_dispatch(Graph *graph, Node *x, Node *router);
/* The same for a new router, which sends head h of every token to expert h. */
Node *op_dispatch_heads(Graph *graph, Node *x, size_t n_head);
/* Back to a row for each token: the weighted sum of its routed rows, or its heads side by side. */
Node *op_combine(Graph *graph, Node *x);
