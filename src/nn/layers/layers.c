#include "nn/layers/layers.h"

Layer *layer_named(const char *name)
{
    static const struct {
        const char *name;
        Layer *layer;
    } layers[] = {
        {"attention", layer_attention},
        {"attention_beside_mlp", layer_attention_beside_mlp},
        {"latent_attention", layer_latent_attention},
        {"gated_delta_net", layer_gated_delta_net},
        {"kimi_delta_attention", layer_kimi_delta_attention},
        {"mamba2", layer_mamba2},
        {"short_convolution", layer_short_convolution},
        {"compressed_attention", layer_compressed_attention},
        {"ngram_embedding", layer_ngram_embedding},
        {"mlp", layer_mlp},
        {"moe", layer_moe},
        {"mlp_beside_moe", layer_mlp_beside_moe},
        {"per_layer_input", layer_per_layer_input},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(layers); i++)
        if (g_str_equal(name, layers[i].name))
            return layers[i].layer;
    g_error("a description in data/ names the layer %s", name);
}

bool block_has(Graph *graph, const char *condition)
{
    if (g_str_equal(condition, "experts"))
        return graph_network(graph)->n_expert > 0 &&
               graph->block >= hparam_count(graph, "leading_dense_block_count", 0, 0, UINT32_MAX);
    if (g_str_equal(condition, "ngram_embedding"))
        return block_has_ngram_embedding(graph);
    if (g_str_equal(condition, "router"))
        return graph_find(graph, "ffn_gate_inp.weight") != NULL;
    if (g_str_equal(condition, "linear_attention"))
        return graph_attention(graph)->attention == ATTENTION_LINEAR;
    if (g_str_equal(condition, "full_attention"))
        return graph_attention(graph)->attention == ATTENTION_FULL;
    if (g_str_equal(condition, "no_attention"))
        return graph_attention(graph)->attention == ATTENTION_NONE;
    if (g_str_equal(condition, "per_layer_input"))
        return hparam_count(graph, "embedding_length_per_layer_input", 0, 0, MAX_HEAD_DIM) > 0;
    if (g_str_equal(condition, "multi_token"))
        return graph->block == graph_network(graph)->block_count;
    if (g_str_equal(condition, "first_block"))
        return graph->block == 0;
    if (g_str_equal(condition, "parallel_residual"))
        return hparam_flag(graph, "use_parallel_residual", false);
    g_error("a description in data/ names the condition %s", condition);
}

Node *head_norm(Graph *graph, const char *name, Node *x, size_t head_dim)
{
    NormOptions options = {head_dim, .centred = arch_option_is(graph, "norm", "layer"),
                           .epsilon = graph_network(graph)->norm_epsilon};
    return op_norm(graph, name, x, options);
}

Node *norm(Graph *graph, const char *name, Node *x)
{
    return head_norm(graph, name, x, x->width);
}
