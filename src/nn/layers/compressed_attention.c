/* DeepSeek-V4's attention, whose one head of keys serves as its values too:
 *
 *     latent = norm(Wqa x)
 *     q = rope(norm(Wqb latent))                     [n_head, head_dim]
 *     kv = rope(norm(Wkv x))                         [head_dim]
 *     pooled = rope(norm(pool(Wc x, Wg x)))          [head_dim], for each pool of tokens
 *     o = unrope(attention(q, a window of kv, pooled))
 *     y = Wob [Woa[g] o[g] for each group g of heads]
 *
 * A block has no pools, or long ones (heavily compressed attention), or short ones that overlap and
 * among which an indexer chooses (compressed sparse attention). RoPE rotates a head's last
 * dimensions, with a base and scaling of its own in the blocks that have pools. */
#include "nn/layers/layers.h"
#include "nn/ops/compression.h"

#include <math.h>

/* llama.cpp tells a block with an indexer by the length of its pools. */
enum { INDEXED_POOL = 4 };

static Node *compress(Graph *graph, LinearOp *linear, const char *name, Node *x, size_t dim,
                      size_t pool)
{
    PoolOptions options = {pool, .overlaps = pool == INDEXED_POOL};
    size_t rows = options.overlaps ? 2 * dim : dim;
    Node *kv = linear(graph, text_short("%s_kv", name).text, x, rows);
    Node *gate = linear(graph, text_short("%s_gate", name).text, x, rows);
    kv = op_pool(graph, kv, gate, text_short("%s_ape.weight", name).text, options);
    kv = norm(graph, text_short("%s_norm", name).text, kv);
    return op_rope_as(graph, kv, 1, ROPE_FULL, (RopeUse){.at_end = true, .pool = pool});
}

/* No gradient reaches the indexer's matrices, so they count as routers. */
static Node *select_pools(Graph *graph, Node *x, Node *latent)
{
    IndexerOptions options = {.pool = INDEXED_POOL};
    options.n_head = hparam_count(graph, "attention.indexer.head_count", 0, 1, MAX_HEADS);
    options.top_k = hparam_count(graph, "attention.indexer.top_k", 0, 1, MAX_TOP_K);
    size_t dim = hparam_count(graph, "attention.indexer.key_length", 0, 1, MAX_HEAD_DIM);
    Node *q = op_router_linear(graph, "indexer.attn_q_b", latent, options.n_head * dim);
    q = op_rope_as(graph, q, options.n_head, ROPE_FULL, (RopeUse){.at_end = true});
    Node *k = compress(graph, op_router_linear, "indexer_compressor", x, dim, options.pool);
    Node *weights = op_router_linear(graph, "indexer.proj", x, options.n_head);
    return op_select_keys(graph, q, k, weights, options);
}

Node *layer_compressed_attention(Graph *graph, Node *x)
{
    size_t dim = hparam_count(graph, "attention.key_length", 0, 1, MAX_HEAD_DIM);
    CompressedAttentionOptions options = {.scale = 1 / sqrtf((float)dim),
                                          .sinks = "attn_sinks.weight"};
    options.n_head = hparam_count(graph, "attention.head_count", 0, 1, MAX_HEADS);
    options.window = hparam_count(graph, "attention.sliding_window", 0, 1, UINT32_MAX);
    options.pool = hparam_count(graph, "attention.compress_ratios", 0, 0, MAX_POOL);
    size_t q_rank = hparam_count(graph, "attention.q_lora_rank", 0, 1, VIEW_MAX_COLUMNS);
    size_t n_group = hparam_count(graph, "attention.output_group_count", 0, 1, options.n_head);
    size_t o_rank =
        hparam_count(graph, "attention.output_lora_rank", 0, 1, VIEW_MAX_COLUMNS / n_group);
    if (options.n_head % n_group != 0)
        graph_complain(graph, "its %zu heads cannot go in %zu groups", options.n_head, n_group);
    RopeKind rope = options.pool ? ROPE_FULL : ROPE_SLIDING;

    Node *latent = norm(graph, "attn_q_a_norm", op_linear(graph, "attn_q_a", x, q_rank));
    Node *kv = norm(graph, "attn_kv_a_norm", op_linear(graph, "attn_kv", x, dim));
    kv = op_rope_as(graph, kv, 1, rope, (RopeUse){.at_end = true});
    Node *pooled =
        options.pool ? compress(graph, op_linear, "attn_compressor", x, dim, options.pool) : NULL;
    Node *selection = options.pool == INDEXED_POOL ? select_pools(graph, x, latent) : NULL;
    Node *q = op_linear(graph, "attn_q_b", latent, options.n_head * dim);
    q = head_norm(graph, NULL, q, dim);
    q = op_rope_as(graph, q, options.n_head, rope, (RopeUse){.at_end = true});

    Node *heads = op_compressed_attention(graph, q, kv, pooled, selection, options);
    heads =
        op_rope_as(graph, heads, options.n_head, rope, (RopeUse){.at_end = true, .undoes = true});
    heads = op_head_linear(graph, "attn_output_a", heads, n_group, o_rank);
    return op_linear(graph, "attn_output_b", heads, x->width);
}
