/* How a sublayer reads the residual and joins it again. A plain connection reads all of it and adds
 * to it. With hyper-connections (Zhu et al. 2024) the residual is several streams of n_embd, which
 * a connection mixes into the sublayer's input, and among which it shares the sublayer's result. */
#pragma once

#include "nn/layers/layers.h"

typedef struct {
    Node *residual; /* NULL where it starts again from the sublayer's result */
    Node *input;    /* what the sublayer reads */
    Node *post;     /* NULL for a plain sum; else each stream's share of the result: [n_stream] */
    Node *comb;     /* NULL, or how the streams mix with each other: [n_stream, n_stream] */
} Connection;

/* `described` is a "connection" in the architecture's description, or NULL for a plain one. */
Connection connection_open(Graph *graph, const json_t *described, Node *residual);
/* One stream, from a connection that nothing joins again. */
Node *connection_merge(Graph *graph, const json_t *described, Node *residual);
/* The residual after the sublayer, whose result is `change`. */
Node *connection_close(Graph *graph, const Connection *connection, Node *change);

/* The residual that enters the first block: a copy of the embedding for each stream. */
Node *residual_expand(Graph *graph, Node *embedded);
/* What the output layer multiplies: the last block's residual as one stream, normalized. */
Node *residual_collapse(Graph *graph, Node *residual);

/* Normalizes each stream alone, and multiplies by the gains of `name`: [n_stream * n_embd]. */
Node *stream_norm(Graph *graph, const char *name, Node *x);
