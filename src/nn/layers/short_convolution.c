/* The gated short convolution of LFM2 (Liquid AI 2025):
 *
 *     B, C, x = Win input        each [n_embd]
 *     output  = Wout (C * conv(B * x))
 */
#include "nn/layers/layers.h"

Node *layer_short_convolution(Graph *graph, Node *input)
{
    size_t n_embd = input->width;
    size_t kernel = hparam_count(graph, "shortconv.l_cache", 0, 1, MAX_KERNEL);
    Node *all = op_linear(graph, "shortconv.in_proj", input, 3 * n_embd);
    Node *b = op_slice(graph, all, 1, 0, n_embd);
    Node *x = op_mul(graph, b, op_slice(graph, all, 1, 2 * n_embd, n_embd));
    x = op_convolution(graph, "shortconv.conv.weight", x, kernel);
    /* C comes first, so that AWQ can fold the output matrix's scales into its rows. */
    x = op_mul(graph, op_slice(graph, all, 1, n_embd, n_embd), x);
    return op_linear(graph, "shortconv.out_proj", x, n_embd);
}
