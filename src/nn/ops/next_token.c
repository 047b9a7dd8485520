/* The embedding of each token's successor, which a multi-token head reads beside the hidden state.
 * The last token of a sequence has none, and gives its own. It has no inputs, so no gradient passes
 * through it. */
#include "nn/ops/op.h"

static bool look_up_row(void *context, size_t row, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const OpCall *call = context;
    size_t next = (row + 1) % call->length == 0 ? row : row + 1;
    return view_read(call->weights->view, call->tokens[next], 1, call->y + row * call->node->width,
                     error);
}

static bool forward(const OpCall *call, GError **error)
{
    return runtime_spread(call->runtime, call->rows, look_up_row, (void *)call, error);
}

static const Op OP_NEXT_TOKEN = {.forward = forward, .reads_weights_lazily = true};

Node *op_next_token_lookup(Graph *graph, const ExportTensor *embedding, size_t width)
{
    Node node = {&OP_NEXT_TOKEN, .width = width, .parameter = {.weight = embedding}};
    return graph_add(graph, node, NULL, 0);
}
