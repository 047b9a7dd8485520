/* Multi-head latent attention (DeepSeek-AI 2024). All heads' keys and values come from one short
 * latent vector. Position is carried apart, by one rotated key that the heads share:
 *
 *     q_nope, q_pe = Wq_b norm(Wq_a x)     [n_head, nope_dim], [n_head, rope_dim]
 *     latent, k_pe = Wkv_a x               [kv_rank], [rope_dim];  c = norm(latent)
 *     k_nope, v    = Wk_b c, Wv_b c        [n_head, nope_dim], [n_head, value_dim]
 *     y = Wo attention(q_nope | rope(q_pe), k_nope | rope(k_pe), v)
 *
 * Hugging Face folders and older GGUFs hold Wk_b and Wv_b as one matrix, attn_kv_b. Newer GGUFs
 * hold them apart, for the absorbed form. There Wk_b moves to the queries and Wv_b past the
 * attention, so every head attends to c | rope(k_pe), and nothing else is cached.
 *
 * A model may lack Wq_a, or q_pe and k_pe. It may have an indexer (indexer.c), or a gate
 * sigmoid(Wgate x) for the heads. */
#include "nn/layers/indexer.h"

#include <math.h>

/* Under YaRN the scores grow by the square of `mscale`, as llama.cpp derives it. */
static float score_scale(Graph *graph, size_t key_dim)
{
    const Network *network = graph_network(graph);
    const Rope *rope = &network->ropes[ROPE_FULL];
    double log_multiplier =
        gguf_arch_real(network->export->metadata, "rope.scaling.yarn_log_multiplier", 0);
    double mscale = rope_magnitude(rope) * (1 + log_multiplier * log((double)rope->factor));
    if (rope->dimensions == 0)
        mscale = 1;
    return hparam_real(graph, "attention.scale", mscale * mscale / sqrt((double)key_dim));
}

Node *layer_latent_attention(Graph *graph, Node *x)
{
    size_t n_head = hparam_count(graph, "attention.head_count", 0, 1, MAX_HEADS);
    size_t kv_rank = hparam_count(graph, "attention.kv_lora_rank", 0, 1, MAX_HEAD_DIM);
    size_t rope_dim = hparam_count(graph, "rope.dimension_count", 0, 0, MAX_HEAD_DIM - 1);
    size_t key_dim = hparam_count(graph, "attention.key_length", 0, 1, MAX_HEAD_DIM);
    size_t value_dim = hparam_count(graph, "attention.value_length", 0, 1, MAX_HEAD_DIM);
    key_dim = hparam_count(graph, "attention.key_length_mla", key_dim, rope_dim + 1, MAX_HEAD_DIM);
    value_dim = hparam_count(graph, "attention.value_length_mla", value_dim, 1, MAX_HEAD_DIM);
    size_t nope_dim = key_dim - rope_dim;
    AttentionOptions options = {.n_head = n_head, .scale = score_scale(graph, key_dim)};
    if (hparam_real(graph, "attention.temperature_scale", 0) > 0)
        graph_complain(graph, "its attention has a temperature that depends on the position");

    Node *q_latent = x;
    bool direct = graph_find(graph, "attn_q.weight");
    if (!direct) {
        size_t q_rank = hparam_count(graph, "attention.q_lora_rank", 0, 1, VIEW_MAX_COLUMNS);
        q_latent = norm(graph, "attn_q_a_norm", op_linear(graph, "attn_q_a", x, q_rank));
    }
    indexer_select(graph, x, q_latent, &options);
    Node *q = op_linear(graph, direct ? "attn_q" : "attn_q_b", q_latent, n_head * key_dim);
    Node *q_nope = op_slice(graph, q, n_head, 0, nope_dim);
    Node *q_pe = op_rope(graph, op_slice(graph, q, n_head, nope_dim, rope_dim), n_head, ROPE_FULL);
    Node *compressed = op_linear(graph, "attn_kv_a_mqa", x, kv_rank + rope_dim);
    Node *c = norm(graph, "attn_kv_a_norm", op_slice(graph, compressed, 1, 0, kv_rank));
    Node *k_pe = op_rope(graph, op_slice(graph, compressed, 1, kv_rank, rope_dim), 1, ROPE_FULL);

    Node *heads;
    if (graph_find(graph, "attn_kv_b.weight")) {
        Node *kv = op_linear(graph, "attn_kv_b", c, n_head * (nope_dim + value_dim));
        Node *k_nope = op_slice(graph, kv, n_head, 0, nope_dim);
        Node *v = op_slice(graph, kv, n_head, nope_dim, value_dim);
        Node *k = op_concat(graph, k_nope, op_repeat(graph, k_pe, n_head), n_head);
        q = op_concat(graph, q_nope, q_pe, n_head);
        options.n_head_kv = n_head;
        options.key_dim = key_dim;
        options.value_dim = value_dim;
        heads = op_attention(graph, q, k, v, options);
    } else {
        Node *absorbed = op_head_linear(graph, "attn_k_b", q_nope, n_head, kv_rank);
        q = op_concat(graph, absorbed, q_pe, n_head);
        options.n_head_kv = 1;
        options.key_dim = kv_rank + rope_dim;
        options.value_dim = kv_rank;
        Node *latents = op_attention(graph, q, op_concat(graph, c, k_pe, 1), NULL, options);
        heads = op_head_linear(graph, "attn_v_b", latents, n_head, value_dim);
    }
    if (graph_find(graph, "attn_gate.weight"))
        heads =
            op_mul(graph, heads, op_sigmoid(graph, op_linear(graph, "attn_gate", x, heads->width)));
    return op_linear(graph, "attn_output", heads, x->width);
}
