#include "nn/ops/stream_softmax.h"

#include "nn/ops/op.h"

static void find_shares(const OpCall *call, float *shares)
{
    size_t n_stream = call->node->width, dim = call->node->inputs[0]->width / n_stream;
    for (size_t i = 0; i < n_stream; i++)
        shares[i] = row_kernels()->dot(call->x[0] + i * dim, call->weights->values, dim);
    row_kernels()->softmax(shares, n_stream, 1, 0);
}

static void shares_forward(const OpCall *call)
{
    find_shares(call, call->y);
}

static void shares_backward(const OpCall *call)
{
    size_t n_stream = call->node->width, dim = call->node->inputs[0]->width / n_stream;
    g_autofree float *shares = g_new(float, n_stream);
    g_autofree float *of_scores = g_memdup2(call->dy, n_stream * sizeof(float));
    find_shares(call, shares);
    row_kernels()->softmax_back(shares, n_stream, 1, of_scores);
    floats_zero(call->dx[0], n_stream * dim);
    for (size_t i = 0; i < n_stream; i++)
        row_kernels()->add(call->dx[0] + i * dim, call->weights->values, of_scores[i], dim);
}

const Op OP_STREAM_SOFTMAX = {shares_forward, shares_backward, .backward_reads_x = true};

Node *op_stream_softmax(Graph *graph, const char *name, Node *x, size_t n_stream)
{
    Node node = {&OP_STREAM_SOFTMAX, .inputs = {x}, n_stream};
    node.parameter.weight = graph_claim(graph, name, (Shape){1, {x->width / n_stream}});
    return graph_add(graph, node, NULL, 0);
}
