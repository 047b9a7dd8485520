/* Gated DeltaNet (Yang, Kautz and Hatamizadeh 2024), the linear attention of Qwen3.5:
 *
 *     q, k, v   = silu(conv(Wqkv x))             q, k: [n_head_k, head_dim]; v: [n_head, head_dim]
 *     log_decay = a * softplus(Walpha x + dt)    [n_head]
 *     beta      = sigmoid(Wbeta x)               [n_head]
 *     o         = delta_rule(q / |q| / sqrt(head_dim), k / |k|, v, log_decay, beta)
 *     y         = Wout (silu(Wgate x) * norm(o))
 *
 * Wqkv and Wgate may be one matrix, and so may Wbeta and Walpha: stacked, or in Qwen3-Next's order,
 * which has the rows of each key head together. */
#include "nn/layers/layers.h"

#include <math.h>

/* Added to a query's or key's squared length, whatever epsilon the model's other norms have. */
#define L2_EPSILON 1e-6F

/* An RMSNorm alone gives a head the length sqrt(head_dim). */
Node *l2_norm(Graph *graph, Node *x, size_t head_dim, float length)
{
    x = op_norm(graph, NULL, x, (NormOptions){head_dim, .epsilon = L2_EPSILON / (float)head_dim});
    return op_scale(graph, x, length / sqrtf((float)head_dim));
}

typedef struct {
    Node *qkv, *gate; /* the gate is NULL where it has a matrix of its own */
} DeltaNetInputs;

static DeltaNetInputs project(Graph *graph, Node *x, const DeltaRuleOptions *options)
{
    size_t n_group = options->n_head_k, dim = options->head_dim;
    size_t v_rows = options->n_head * dim, qkv_rows = 2 * n_group * dim + v_rows;
    if (graph_find(graph, "attn_qkv_gate.weight")) {
        Node *all = op_linear(graph, "attn_qkv_gate", x, qkv_rows + v_rows);
        Node *qkv = op_slice(graph, all, 1, 0, qkv_rows);
        return (DeltaNetInputs){qkv, op_slice(graph, all, 1, qkv_rows, v_rows)};
    }
    if (!graph_find(graph, "ssm_in.weight"))
        return (DeltaNetInputs){.qkv = op_linear(graph, "attn_qkv", x, qkv_rows)};

    size_t values = v_rows / n_group;
    Node *all = op_linear(graph, "ssm_in", x, qkv_rows + v_rows);
    Node *qkv = op_slice(graph, all, n_group, 0, dim);
    qkv = op_concat(graph, qkv, op_slice(graph, all, n_group, dim, dim), 1);
    qkv = op_concat(graph, qkv, op_slice(graph, all, n_group, 2 * dim, values), 1);
    return (DeltaNetInputs){qkv, op_slice(graph, all, n_group, 2 * dim + values, values)};
}

typedef struct {
    Node *alpha, *beta;
} DeltaNetRates;

static DeltaNetRates project_rates(Graph *graph, Node *x, const DeltaRuleOptions *options)
{
    bool by_key_head = graph_find(graph, "ssm_ba.weight") != NULL;
    if (!by_key_head && !graph_find(graph, "ssm_beta_alpha.weight")) {
        Node *alpha = op_linear(graph, "ssm_alpha", x, options->n_head);
        return (DeltaNetRates){alpha, op_linear(graph, "ssm_beta", x, options->n_head)};
    }
    size_t n_group = by_key_head ? options->n_head_k : 1, count = options->n_head / n_group;
    Node *both =
        op_linear(graph, by_key_head ? "ssm_ba" : "ssm_beta_alpha", x, 2 * options->n_head);
    Node *alpha = op_slice(graph, both, n_group, count, count);
    return (DeltaNetRates){alpha, op_slice(graph, both, n_group, 0, count)};
}

Node *layer_gated_delta_net(Graph *graph, Node *x)
{
    DeltaRuleOptions options = {.grouped = graph_network(graph)->export->heads_grouped ||
                                           arch_flag(graph, "grouped_heads")};
    options.n_head = hparam_count(graph, "ssm.time_step_rank", 0, 1, MAX_HEADS);
    options.n_head_k = hparam_count(graph, "ssm.group_count", 0, 1, MAX_HEADS);
    options.head_dim = hparam_count(graph, "ssm.state_size", 0, 1, MAX_HEAD_DIM);
    if (options.n_head % options.n_head_k != 0)
        graph_complain(graph, "its %zu heads cannot share %zu keys", options.n_head,
                       options.n_head_k);
    size_t kernel = hparam_count(graph, "ssm.conv_kernel", 0, 1, MAX_KERNEL);
    size_t k_rows = options.n_head_k * options.head_dim, v_rows = options.n_head * options.head_dim;

    DeltaNetInputs inputs = project(graph, x, &options);
    Node *qkv = op_convolution(graph, "ssm_conv1d.weight", inputs.qkv, kernel);
    qkv = op_activation(graph, ACTIVATION_SILU, qkv, NULL);
    Node *q = op_slice(graph, qkv, 1, 0, k_rows);
    q = l2_norm(graph, q, options.head_dim, 1 / sqrtf((float)options.head_dim));
    Node *k = l2_norm(graph, op_slice(graph, qkv, 1, k_rows, k_rows), options.head_dim, 1);
    Node *v = op_slice(graph, qkv, 1, 2 * k_rows, v_rows);

    DeltaNetRates rates = project_rates(graph, x, &options);
    Node *step = op_softplus(graph, op_add_tensor(graph, "ssm_dt.bias", rates.alpha));
    Node *log_decay = op_mul_tensor(graph, "ssm_a", step, options.n_head);
    Node *beta = op_sigmoid(graph, rates.beta);

    Node *heads = op_delta_rule(graph, q, k, v, log_decay, beta, options);
    heads = head_norm(graph, "ssm_norm", heads, options.head_dim);
    Node *gate = inputs.gate ? inputs.gate : op_linear(graph, "attn_gate", x, v_rows);
    heads = arch_flag(graph, "sigmoid_output_gate")
                ? op_mul(graph, heads, op_sigmoid(graph, gate))
                : op_activation(graph, ACTIVATION_SILU, gate, heads);
    return op_linear(graph, "ssm_out", heads, x->width);
}
