/* The layers that treat each token alone: MLPs, mixtures of experts, and per-layer inputs. */
#include "nn/layers/layers.h"

#include <math.h>

/* gpt-oss's SwiGLU (OpenAI 2025), with constants that llama.cpp does not read from a file:
 *
 *     g sigmoid(alpha g) (clamp(up, -limit, limit) + 1),    g = min(gate, limit)
 */
static Node *clamped_swiglu(Graph *graph, Node *gate, Node *up)
{
    const float alpha = 1.702F, limit = 7;
    gate = op_scale(graph, op_clamp(graph, gate, -INFINITY, limit), alpha);
    up = op_scale(graph, op_shift(graph, op_clamp(graph, up, -limit, limit), 1), 1 / alpha);
    return op_activation(graph, ACTIVATION_SILU, gate, up);
}

/* Kimi K3's SiTU, with cap(x, b) = b tanh(x / b). A linear_beta of 0 leaves `up` as it is:
 *
 *     cap(gate, beta) sigmoid(gate) cap(up, linear_beta)
 */
static Node *situ(Graph *graph, Node *gate, Node *up)
{
    float beta = hparam_real(graph, "activation.situ_beta", 0);
    float linear_beta = hparam_real(graph, "activation.situ_linear_beta", 0);
    if (beta == 0)
        graph_complain(graph, "its activation's beta is 0");
    Node *capped = op_soft_cap(graph, gate, beta);
    gate = op_mul(graph, op_sigmoid(graph, gate), capped);
    if (linear_beta > 0)
        up = op_soft_cap(graph, up, linear_beta);
    return op_mul(graph, up, gate);
}

/* Some of ModernBERT's descendants have SiLU in the place of GELU. */
static bool states_silu(Graph *graph)
{
    if (!arch_flag(graph, "stated_activation"))
        return false;
    const GgufMetadata *metadata = graph_network(graph)->export->metadata;
    g_autofree char *key = gguf_arch_key(metadata, "hidden_activation");
    g_autofree char *name = gguf_get_string(metadata, key);
    bool is_silu = name && g_strv_contains((const char *[]){"silu", "swish", NULL}, name);
    if (name && !is_silu && !g_str_has_prefix(name, "gelu"))
        graph_complain(graph, "%s is %s, which is not known", key, name);
    return is_silu;
}

static Node *activate(Graph *graph, Node *x, Node *up)
{
    if (up && arch_option_is(graph, "activation", "situ"))
        return situ(graph, x, up);
    if (up && arch_option_is(graph, "activation", "clamped_swiglu"))
        return clamped_swiglu(graph, x, up);
    if (arch_option_is(graph, "activation", "squared_relu"))
        return op_activation(graph, ACTIVATION_SQUARED_RELU, x, up);
    bool gelu = arch_option_is(graph, "activation", "gelu") && !states_silu(graph);
    return op_activation(graph, gelu ? ACTIVATION_GELU : ACTIVATION_SILU, x, up);
}

/* DeepSeek-V4 keeps the inputs of its activations within a limit. It is 0 for none. */
static float stated_limit(Graph *graph, const Node *x)
{
    if (!arch_flag(graph, "stated_clamp"))
        return 0;
    float routed = hparam_real(graph, "swiglu_clamp_exp", 0);
    return x->router ? routed : hparam_real(graph, "swiglu_clamp_shexp", routed);
}

/* A gated linear unit (Shazeer 2020), down(act(gate x) * up x), or without a gate down(act(up x)).
 * The names end in `suffix`. A fused matrix holds the gate's rows and then the up matrix's. */
static Node *mlp(Graph *graph, LinearOp *linear, const char *suffix, Node *x, size_t n_ff)
{
    bool fused_into_up = !*suffix && arch_option_is(graph, "gate", "fused");
    ShortText fused = text_short("ffn_%s%s", fused_into_up ? "up" : "gate_up", suffix);
    Node *gate, *up = NULL;
    if (arch_option_is(graph, "gate", "none")) {
        gate = linear(graph, text_short("ffn_up%s", suffix).text, x, n_ff);
    } else if (graph_find(graph, text_short("%s.weight", fused.text).text)) {
        Node *both = linear(graph, fused.text, x, 2 * n_ff);
        gate = op_slice(graph, both, 1, 0, n_ff);
        up = op_slice(graph, both, 1, n_ff, n_ff);
    } else {
        gate = linear(graph, text_short("ffn_gate%s", suffix).text, x, n_ff);
        up = linear(graph, text_short("ffn_up%s", suffix).text, x, n_ff);
    }
    float limit = stated_limit(graph, x);
    if (limit > 0) {
        gate = op_clamp(graph, gate, -INFINITY, limit);
        up = op_clamp(graph, up, -limit, limit);
    }
    return linear(graph, text_short("ffn_down%s", suffix).text, activate(graph, gate, up),
                  x->width);
}

Node *layer_mlp(Graph *graph, Node *x)
{
    size_t n_ff = hparam_count(graph, "feed_forward_length", 0, 1, VIEW_MAX_COLUMNS);
    return mlp(graph, op_linear, "", x, n_ff);
}

static size_t expert_width(Graph *graph)
{
    size_t n_ff = hparam_count(graph, "feed_forward_length", 0, 0, VIEW_MAX_COLUMNS);
    return hparam_count(graph, "expert_feed_forward_length", n_ff, 1, VIEW_MAX_COLUMNS);
}

/* For most architectures llama.cpp takes a softmax, and normalizes the chosen experts' weights. For
 * those with the option "stated_router", it reads all this from the metadata. */
static RouteOptions route_options(Graph *graph)
{
    enum { GATING_UNSTATED, GATING_SOFTMAX, GATING_SIGMOID, GATING_ROOT_SOFTPLUS = 4 };
    const Network *network = graph_network(graph);
    RouteOptions options = {network->n_expert_used, .scale = 1,
                            .normalized = !arch_flag(graph, "unnormalized_router"),
                            .expert_scales = "ffn_down_exps.scale",
                            .weighs_inputs = arch_flag(graph, "router_weighs_inputs")};
    if (!arch_flag(graph, "stated_router"))
        return options;

    size_t gating =
        hparam_count(graph, "expert_gating_func", GATING_UNSTATED, 0, GATING_ROOT_SOFTPLUS);
    options.root_softplus = gating == GATING_ROOT_SOFTPLUS;
    if (gating > GATING_SIGMOID && !options.root_softplus)
        graph_complain(graph, "its gating function %zu is not known", gating);
    if (graph->block < hparam_count(graph, "hash_layer_count", 0, 0, UINT32_MAX))
        options.table = "ffn_gate_tid2eid.weight";
    /* Only an image's tokens are routed with this. */
    graph_ignore(graph, "exp_probs_b_vl.bias");
    options.sigmoid = gating == GATING_SIGMOID;
    /* llama.cpp knows the first GGUFs of GLM-4.7-Flash, which lack the key, by their vocabulary. */
    if (gating == GATING_UNSTATED)
        options.sigmoid =
            arch_flag(graph, "sigmoid_router") ||
            arch_number(graph, "vocabulary_with_sigmoid_router") == (double)network->n_vocab;
    options.bias = "exp_probs_b.bias";
    options.n_group = hparam_count(graph, "expert_group_count", 0, 0, network->n_expert);
    options.n_group_used = hparam_count(graph, "expert_group_used_count", 0, 0, options.n_group);
    options.normalized =
        hparam_flag(graph, "expert_weights_norm", arch_flag(graph, "normalized_router"));
    float scale = hparam_real(graph, "expert_weights_scale", 0);
    options.scale = scale > 0 ? scale : 1;
    return options;
}

/* A sparse mixture (Shazeer et al. 2017): the sum, over the n_expert_used experts e that the router
 * chooses, of weight[e] * mlp_e(x). */
static Node *routed_experts(Graph *graph, Node *x, Node *router_input)
{
    const Network *network = graph_network(graph);
    Node *logits = op_router_linear(graph, "ffn_gate_inp", router_input, network->n_expert);
    Node *routed = op_dispatch(graph, x, op_route(graph, logits, route_options(graph)));
    return op_combine(graph, mlp(graph, op_expert_linear, "_exps", routed, expert_width(graph)));
}

/* Latent experts (NVIDIA 2025, "Nemotron 3") work between a projection to a narrower width and one
 * back. Their router reads the whole input. Kimi K3's have other names, and may end with a norm. */
static Node *routed_or_latent_experts(Graph *graph, Node *x)
{
    const char *stem = graph_find(graph, "ffn_routed_down.weight") ? "ffn_routed" : "ffn_latent";
    if (!graph_find(graph, text_short("%s_down.weight", stem).text))
        return routed_experts(graph, x, x);
    size_t width = hparam_count(graph, "expert_latent_length", x->width, 1, VIEW_MAX_COLUMNS);
    width = hparam_count(graph, "moe_latent_size", width, 1, VIEW_MAX_COLUMNS);
    Node *latent = op_linear(graph, text_short("%s_down", stem).text, x, width);
    latent = routed_experts(graph, latent, x);
    if (graph_find(graph, "ffn_routed_norm.weight"))
        latent = norm(graph, "ffn_routed_norm", latent);
    return op_linear(graph, text_short("%s_up", stem).text, latent, x->width);
}

/* Routed experts, and maybe a shared one that every token passes through. Qwen gates that one. */
Node *layer_moe(Graph *graph, Node *x)
{
    size_t stored = graph_find(graph, "ffn_up_shexp.weight") != NULL;
    size_t n_shared = hparam_count(graph, "expert_shared_count", stored, 0, VIEW_MAX_COLUMNS);
    size_t n_ff = hparam_count(graph, "expert_shared_feed_forward_length",
                               n_shared * expert_width(graph), 0, VIEW_MAX_COLUMNS);
    if (n_ff == 0 || !arch_flag(graph, "shared_expert"))
        return routed_or_latent_experts(graph, x);
    Node *shared = mlp(graph, op_linear, "_shexp", x, n_ff);
    if (graph_find(graph, "ffn_gate_inp_shexp.weight"))
        shared = op_mul(graph, shared,
                        op_sigmoid(graph, op_router_linear(graph, "ffn_gate_inp_shexp", x, 1)));
    return op_add(graph, shared, routed_or_latent_experts(graph, x));
}

/* Gemma 4's: an MLP and a mixture side by side, each between norms of its own. x is the residual.
 */
Node *layer_mlp_beside_moe(Graph *graph, Node *x)
{
    Node *dense = layer_mlp(graph, norm(graph, "ffn_norm", x));
    dense = norm(graph, "post_ffw_norm_1", dense);
    Node *router_input = op_mul_tensor(graph, "ffn_gate_inp.scale", norm(graph, NULL, x), x->width);
    router_input = op_scale(graph, router_input, 1 / sqrtf((float)x->width));
    Node *sparse = routed_experts(graph, norm(graph, "pre_ffw_norm_2", x), router_input);
    return op_add(graph, dense, norm(graph, "post_ffw_norm_2", sparse));
}

/* Gemma's per-layer embeddings give each block an input [dim] that depends on the token alone:
 *
 *     input = (sqrt(dim) * embedding[token] + norm(W embedded / sqrt(n_embd))) / sqrt(2)
 */
void per_layer_embeddings(Graph *graph, Node *embedded)
{
    if (arch_flag(graph, "ngram_embedding")) {
        ngram_embeddings(graph);
        return;
    }
    const Network *network = graph_network(graph);
    size_t dim = hparam_count(graph, "embedding_length_per_layer_input", 0, 0, MAX_HEAD_DIM);
    size_t all = network->block_count * dim;
    if (all == 0)
        return;
    Node *looked_up = op_token_lookup(graph, "per_layer_token_embd", network->n_vocab, all);
    looked_up = op_scale(graph, looked_up, sqrtf((float)dim));
    Node *projected = op_linear(graph, "per_layer_model_proj", embedded, all);
    projected = op_scale(graph, projected, 1 / sqrtf((float)network->n_embd));
    projected = head_norm(graph, "per_layer_proj_norm", projected, dim);
    Node *inputs = op_scale(graph, op_add(graph, looked_up, projected), (float)(1 / G_SQRT2));
    for (size_t block = 0; block < network->block_count; block++)
        graph_share(graph, "input", block, op_slice(graph, inputs, 1, block * dim, dim));
}

/* proj(act(gate x) * input) */
Node *layer_per_layer_input(Graph *graph, Node *x)
{
    Node *input = graph_shared(graph, "input", graph->block);
    Node *gate = op_linear(graph, "inp_gate", x, input->width);
    return op_linear(graph, "proj", activate(graph, gate, input), x->width);
}
