/* Kimi Delta Attention (Kimi Team 2025, "Kimi Linear"): a gated delta rule in which each dimension
 * of the keys has a decay of its own.
 *
 *     q, k, v   = silu(conv(Wq x)), silu(conv(Wk x)), silu(conv(Wv x))      [n_head, head_dim]
 *     f         = Wf_b Wf_a x + dt                                          [n_head, head_dim]
 *     log_decay = a * softplus(f), or lower_bound * sigmoid(-a * f)         a: [n_head], below 0
 *     beta      = sigmoid(Wbeta x)                                          [n_head]
 *     o         = delta_rule(q / |q| / sqrt(head_dim), k / |k|, v, log_decay, beta)
 *     y         = Wo (sigmoid(Wg x) * norm(o))
 *
 * Wg may be the product of two narrow matrices, as Wf is. */
#include "nn/layers/layers.h"

#include <math.h>

static Node *convolved(Graph *graph, char part, Node *x, size_t rows)
{
    size_t kernel = hparam_count(graph, "ssm.conv_kernel", 0, 1, MAX_KERNEL);
    x = op_linear(graph, text_short("attn_%c", part).text, x, rows);
    x = op_convolution(graph, text_short("ssm_conv1d_%c.weight", part).text, x, kernel);
    return op_activation(graph, ACTIVATION_SILU, x, NULL);
}

static Node *low_rank(Graph *graph, const char *name, Node *x, size_t rank, size_t rows)
{
    x = op_linear(graph, text_short("%s_a", name).text, x, rank);
    return op_linear(graph, text_short("%s_b", name).text, x, rows);
}

static Node *log_decays(Graph *graph, Node *x, size_t n_head, size_t head_dim)
{
    Node *f = low_rank(graph, "ssm_f", x, head_dim, n_head * head_dim);
    f = op_add_tensor(graph, "ssm_dt.bias", f);
    double lower_bound =
        gguf_arch_real(graph_network(graph)->export->metadata, "kda.gate_lower_bound", -INFINITY);
    if (!(lower_bound < 0))
        graph_complain(graph, "the lower bound of its decays is %g, and not below 0", lower_bound);
    if (isinf(lower_bound))
        return op_mul_tensor(graph, "ssm_a", op_softplus(graph, f), n_head);
    f = op_scale(graph, op_mul_tensor(graph, "ssm_a", f, n_head), -1);
    return op_scale(graph, op_sigmoid(graph, f), (float)lower_bound);
}

Node *layer_kimi_delta_attention(Graph *graph, Node *x)
{
    size_t n_head = hparam_count(graph, "attention.head_count", 0, 1, MAX_HEADS);
    size_t head_dim = hparam_count(graph, "kda.head_dim", 0, 1, MAX_HEAD_DIM);
    size_t rows = n_head * head_dim;

    Node *q = l2_norm(graph, convolved(graph, 'q', x, rows), head_dim, 1 / sqrtf((float)head_dim));
    Node *k = l2_norm(graph, convolved(graph, 'k', x, rows), head_dim, 1);
    Node *v = convolved(graph, 'v', x, rows);
    Node *log_decay = log_decays(graph, x, n_head, head_dim);
    Node *beta = op_sigmoid(graph, op_linear(graph, "ssm_beta", x, n_head));
    DeltaRuleOptions options = {.n_head = n_head, .n_head_k = n_head, .head_dim = head_dim};
    Node *heads = op_delta_rule(graph, q, k, v, log_decay, beta, options);

    heads = head_norm(graph, "ssm_norm", heads, head_dim);
    Node *gate = graph_find(graph, "ssm_g.weight") ? op_linear(graph, "ssm_g", x, rows)
                                                   : low_rank(graph, "ssm_g", x, head_dim, rows);
    heads = op_mul(graph, heads, op_sigmoid(graph, gate));
    return op_linear(graph, "attn_output", heads, x->width);
}
