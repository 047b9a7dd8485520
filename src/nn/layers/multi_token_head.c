#include "nn/layers/multi_token_head.h"

#include "nn/layers/connections.h"

static const json_t *head_connection(const Graph *graph)
{
    return json_object_get(graph->loader->options, "head_connection");
}

bool multi_token_head_has_streams(const Graph *graph)
{
    return head_connection(graph) != NULL;
}

bool multi_token_head_is_stored(const Graph *graph)
{
    return arch_flag(graph, "multi_token_head") && graph_find(graph, "nextn.eh_proj.weight") &&
           (head_connection(graph) || graph_find(graph, "nextn.shared_head_norm.weight"));
}

static Node *residual_input(Graph *graph)
{
    int slot = graph->residual_slot;
    return op_input(graph, slot, graph_network(graph)->slots[slot].width);
}

Node *multi_token_head_input(Graph *graph)
{
    const Network *network = graph_network(graph);
    size_t n_embd = network->n_embd;
    const ExportTensor *embedding = network->token_embedding->parameter.weight;
    if (graph_find(graph, "nextn.embed_tokens.weight"))
        embedding =
            graph_claim(graph, "nextn.embed_tokens.weight", (Shape){2, {network->n_vocab, n_embd}});
    Node *hidden = residual_input(graph);
    size_t begin = graph->node_count, n_stream = hidden->width / n_embd;
    Node *next = norm(graph, "nextn.enorm", op_next_token_lookup(graph, embedding, n_embd));
    if (n_stream > 1) {
        Node *copies = op_repeat(graph, next, n_stream);
        Node *both = op_concat(graph, copies, stream_norm(graph, "nextn.hnorm", hidden), n_stream);
        return op_stream_linear(graph, "nextn.eh_proj", both, n_stream, n_embd);
    }
    Node *both = op_concat(graph, next, norm(graph, "nextn.hnorm", hidden), 1);
    Node *x = op_linear(graph, "nextn.eh_proj", both, n_embd);
    graph_end_sublayer(graph, begin, hidden, NULL, 1);
    return x;
}

void multi_token_head_norm(Graph *graph)
{
    const Network *network = graph_network(graph);
    /* A head's own output layer is a copy of the model's, which serves in its place. */
    graph_ignore(graph, "nextn.shared_head_head.weight");
    Node *x = residual_input(graph);
    NormOptions options = {x->width, .centred = arch_flag(graph, "centred_head_norm"),
                           .epsilon = network->norm_epsilon};
    x = head_connection(graph) ? connection_merge(graph, head_connection(graph), x)
                               : op_norm(graph, "nextn.shared_head_norm", x, options);
    if (x->width != network->final_norm.output->width)
        graph_complain(graph, "its multi-token head ends with %zu columns", x->width);
    graph_keep(graph, x, network->final_norm.output->slot);
}
