/* Gated DeltaNet (Yang, Kautz and Hatamizadeh 2024), the linear attention of Qwen3.5:
 *
 *     q, k, v   = silu(conv(Wqkv x))             q, k: [n_head_k, head_dim]; v: [n_head, head_dim]
 *     log_decay = a * softplus(Walpha x + dt)    [n_head]
 *     beta      = sigmoid(Wbeta x)               [n_head]
 *     o         = delta_rule(q / |q| / sqrt(head_dim), k / |k|, v, log_decay, beta)
 *     y         = Wout (silu(Wgate x) * norm(o))
 */
#include "nn/layers/layers.h"

#include <math.h>

/* Added to a query's or key's squared length, whatever epsilon the model's other norms have. */
#define L2_EPSILON 1e-6F
enum { MAX_KERNEL = 64 };

/* Scales each head to `length`. An RMSNorm alone gives it sqrt(head_dim). */
static Node *l2_norm(Graph *graph, Node *x, size_t head_dim, float length)
{
    x = op_norm(graph, NULL, x, (NormOptions){head_dim, .epsilon = L2_EPSILON / (float)head_dim});
    return op_scale(graph, x, length / sqrtf((float)head_dim));
}

Node *layer_gated_delta_net(Graph *graph, Node *x)
{
    DeltaRuleOptions options = {.grouped = graph_network(graph)->export->heads_grouped};
    options.n_head = hparam_count(graph, "ssm.time_step_rank", 0, 1, MAX_HEADS);
    options.n_head_k = hparam_count(graph, "ssm.group_count", 0, 1, MAX_HEADS);
    options.head_dim = hparam_count(graph, "ssm.state_size", 0, 1, MAX_HEAD_DIM);
    if (options.n_head % options.n_head_k != 0)
        graph_complain(graph, "its %zu heads cannot share %zu keys", options.n_head,
                       options.n_head_k);
    size_t kernel = hparam_count(graph, "ssm.conv_kernel", 0, 1, MAX_KERNEL);
    size_t k_rows = options.n_head_k * options.head_dim, v_rows = options.n_head * options.head_dim;

    Node *qkv = op_linear(graph, "attn_qkv", x, 2 * k_rows + v_rows);
    qkv = op_convolution(graph, "ssm_conv1d.weight", qkv, kernel);
    qkv = op_activation(graph, ACTIVATION_SILU, qkv, NULL);
    Node *q = op_slice(graph, qkv, 1, 0, k_rows);
    q = l2_norm(graph, q, options.head_dim, 1 / sqrtf((float)options.head_dim));
    Node *k = l2_norm(graph, op_slice(graph, qkv, 1, k_rows, k_rows), options.head_dim, 1);
    Node *v = op_slice(graph, qkv, 1, 2 * k_rows, v_rows);

    Node *step = op_linear(graph, "ssm_alpha", x, options.n_head);
    step = op_softplus(graph, op_add_tensor(graph, "ssm_dt.bias", step));
    Node *log_decay = op_mul_tensor(graph, "ssm_a", step, options.n_head);
    Node *beta = op_sigmoid(graph, op_linear(graph, "ssm_beta", x, options.n_head));

    Node *heads = op_delta_rule(graph, q, k, v, log_decay, beta, options);
    heads = head_norm(graph, "ssm_norm", heads, options.head_dim);
    heads = op_activation(graph, ACTIVATION_SILU, op_linear(graph, "attn_gate", x, v_rows), heads);
    return op_linear(graph, "ssm_out", heads, x->width);
}
