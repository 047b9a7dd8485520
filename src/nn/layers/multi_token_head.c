#include "nn/layers/multi_token_head.h"

bool multi_token_head_is_stored(const Graph *graph)
{
    return arch_flag(graph, "multi_token_head") && graph_find(graph, "nextn.eh_proj.weight") &&
           graph_find(graph, "nextn.shared_head_norm.weight");
}

Node *multi_token_head_input(Graph *graph)
{
    const Network *network = graph_network(graph);
    const ExportTensor *embedding = network->token_embedding->parameter.weight;
    if (graph_find(graph, "nextn.embed_tokens.weight"))
        embedding = graph_claim(graph, "nextn.embed_tokens.weight",
                                (Shape){2, {network->n_vocab, network->n_embd}});
    Node *hidden = op_input(graph, graph->residual_slot, network->n_embd);
    size_t begin = graph->node_count;
    Node *next = norm(graph, "nextn.enorm", op_next_token_lookup(graph, embedding, hidden->width));
    Node *both = op_concat(graph, next, norm(graph, "nextn.hnorm", hidden), 1);
    Node *x = op_linear(graph, "nextn.eh_proj", both, network->n_embd);
    graph_end_sublayer(graph, begin, hidden, NULL, 1);
    return x;
}

void multi_token_head_norm(Graph *graph)
{
    /* A head's own output layer is a copy of the model's, which serves in its place. */
    graph_ignore(graph, "nextn.shared_head_head.weight");
    Node *x = op_input(graph, graph->residual_slot, graph_network(graph)->n_embd);
    NormOptions options = {x->width, .centred = arch_flag(graph, "centred_head_norm"),
                           .epsilon = graph_network(graph)->norm_epsilon};
    graph_keep(graph, op_norm(graph, "nextn.shared_head_norm", x, options), graph->residual_slot);
}
