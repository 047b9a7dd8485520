/* The operations on a residual that is several streams wide, as hyper-connections make it. The
 * streams lie side by side in a row: [n_stream, dim]. */
#pragma once

#include "nn/graph.h"

enum { MAX_STREAMS = 16, MAX_SINKHORN_ITERATIONS = 256 };

/* y[j] = sum over i of weights[i, j] x[i].  x: [n_in, dim], weights: [n_in, n_out] */
Node *op_mix_streams(Graph *graph, Node *x, Node *weights, size_t n_in);

typedef struct {
    size_t n_stream, iterations;
    float epsilon;
} StreamWeightsOptions;

/* Turns logits into the weights of a manifold-constrained hyper-connection, in the same order:
 * pre [n_stream], and unless the logits end there, post [n_stream] and comb [n_stream, n_stream].
 * It takes the tensors `name`_scale.weight, of one number for each part, and `name`_base.weight. */
Node *op_stream_weights(Graph *graph, const char *name, Node *logits, StreamWeightsOptions options);
