/* One matrix on each of a token's streams: y[s] = W x[s].  x: [n_stream, columns]
 *
 * Its input has several rows for each token, which no LinearGroup describes, so calibration does
 * not see the matrix. */
#include "nn/ops/op.h"

static size_t stream_rows(const OpCall *call)
{
    return call->rows * (call->node->width / call->weights->rows);
}

static bool forward(const OpCall *call, GError **error)
{
    return weights_multiply(call->weights, call->x[0], stream_rows(call), call->y, call->runtime,
                            error);
}

static bool backward(const OpCall *call, GError **error)
{
    return weights_multiply_back(call->weights, call->dy, stream_rows(call), call->dx[0],
                                 call->runtime, error);
}

static const Op OP_STREAM_LINEAR = {.forward = forward, .backward = backward};

Node *op_stream_linear(Graph *graph, const char *name, Node *x, size_t n_stream, size_t rows)
{
    Node node = {&OP_STREAM_LINEAR, .inputs = {x}, n_stream * rows};
    node.parameter = graph_claim_module(graph, name, (Shape){2, {rows, x->width / n_stream}});
    return graph_add(graph, node, NULL, 0);
}
