/* The operations that compress a sequence. Consecutive tokens go in pools, and a pool's entry lies
 * in the row of its last token, as op_select_keys expects. */
#pragma once

#include "nn/graph.h"

enum { MAX_POOL = 1024 };

extern const Op OP_COMPRESSED_ATTENTION;

typedef struct {
    size_t pool;
    /* x has two halves. A pool takes the first from the pool before it, and its own second. */
    bool overlaps;
} PoolOptions;

/* The mean of each column over a pool's tokens; rows that end no pool are zeros. Unless `gate` is
 * NULL, the mean is weighted by softmax(gate + bias), where `bias` is the whole name of a tensor
 * [pool, x->width]. */
Node *op_pool(Graph *graph, Node *x, Node *gate, const char *bias, PoolOptions options);

typedef struct {
    size_t n_head, window, pool;
    float scale;
    const char *sinks; /* the whole name of a tensor [n_head] */
} CompressedAttentionOptions;

/* Attention of all heads to one set of keys, which are the values too: a window of the rows of
 * `kv`, and the entries of whole pools in `pooled`. A `selection` from op_select_keys limits those.
 * The last two may be NULL.  q: [n_head, kv->width] */
Node *op_compressed_attention(Graph *graph, Node *q, Node *kv, Node *pooled, Node *selection,
                              CompressedAttentionOptions options);
