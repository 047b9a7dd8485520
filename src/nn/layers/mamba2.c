/* Mamba2 (Dao and Gu 2024):
 *
 *     z, xBC, dt = Win input                     z: [d_inner]; dt: [n_head]
 *     x, B, C    = silu(conv(xBC))               x: [n_head, head_dim]; B, C: [n_group, state_dim]
 *     dt         = softplus(dt + dt_bias)
 *     y          = scan(dt * x, B, C, a * dt) + d * x        a, d: [n_head]
 *     output     = Wout norm(silu(z) * y)        each group's heads are normalized alone
 */
#include "nn/layers/layers.h"

Node *layer_mamba2(Graph *graph, Node *input)
{
    ScanOptions options;
    options.n_head = hparam_count(graph, "ssm.time_step_rank", 0, 1, MAX_HEADS);
    options.n_group = hparam_count(graph, "ssm.group_count", 0, 1, options.n_head);
    options.state_dim = hparam_count(graph, "ssm.state_size", 0, 1, MAX_HEAD_DIM);
    size_t n_head = options.n_head, n_group = options.n_group;
    size_t d_inner = hparam_count(graph, "ssm.inner_size", 0, n_head, VIEW_MAX_COLUMNS);
    size_t kernel = hparam_count(graph, "ssm.conv_kernel", 0, 1, MAX_KERNEL);
    if (d_inner % n_head != 0 || n_head % n_group != 0)
        graph_complain(graph, "its %zu channels cannot form %zu heads in %zu groups", d_inner,
                       n_head, n_group);
    size_t states = n_group * options.state_dim, channels = d_inner + 2 * states;

    Node *all = op_linear(graph, "ssm_in", input, d_inner + channels + n_head);
    Node *xbc = op_slice(graph, all, 1, d_inner, channels);
    xbc = op_convolution(graph, "ssm_conv1d.weight", xbc, kernel);
    if (graph_find(graph, "ssm_conv1d.bias"))
        xbc = op_add_tensor(graph, "ssm_conv1d.bias", xbc);
    xbc = op_activation(graph, ACTIVATION_SILU, xbc, NULL);
    Node *x = op_slice(graph, xbc, 1, 0, d_inner);
    Node *b = op_slice(graph, xbc, 1, d_inner, states);
    Node *c = op_slice(graph, xbc, 1, d_inner + states, states);

    Node *dt = op_slice(graph, all, 1, d_inner + channels, n_head);
    dt = op_softplus(graph, op_add_tensor(graph, "ssm_dt.bias", dt));
    Node *log_decay = op_mul_heads(graph, "ssm_a", dt, n_head, 1);
    Node *y = op_selective_scan(graph, op_mul(graph, x, dt), b, c, log_decay, options);
    y = op_add(graph, y, op_mul_heads(graph, "ssm_d", x, n_head, 1));

    y = op_activation(graph, ACTIVATION_SILU, op_slice(graph, all, 1, 0, d_inner), y);
    y = head_norm(graph, NULL, y, d_inner / n_group);
    y = op_mul_heads(graph, "ssm_norm.weight", y, n_group, d_inner / n_group);
    return op_linear(graph, "ssm_out", y, input->width);
}
