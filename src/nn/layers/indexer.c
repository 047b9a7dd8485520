/* DeepSeek Sparse Attention (DeepSeek-AI 2025). A small attention of its own chooses the earlier
 * tokens that the block's heads attend to:
 *
 *     q = rope(Wq q_latent)             [n_head, head_dim]
 *     k = rope(layer_norm(Wk x))        [head_dim]
 *     selection = select_keys(q, k, Wproj x)
 *
 * GLM-5.3 chooses pools of consecutive tokens, whose key is a mean weighted by softmax(Wgate x).
 * A block may instead take the selection of the last block that made one. No gradient
 * reaches these matrices, so they count as routers. */
#include "nn/layers/indexer.h"

#include "nn/ops/compression.h"

#define KEY_NORM_EPSILON 1e-6F

static bool has_own_indexer(const Graph *graph, size_t block)
{
    enum { FIRST_SHARED_FROM = 2, SHARING_BLOCKS = 4 };
    const Network *network = graph_network(graph);
    const GgufMetadata *metadata = network->export->metadata;
    if (block >= network->block_count)
        return true;
    g_autofree char *key = gguf_arch_key(metadata, "attention.indexer.types");
    g_autofree uint8_t *own = gguf_get_numbers(metadata, key, GGUF_BOOL, network->block_count);
    if (own)
        return own[block];
    /* llama.cpp knows the first GGUFs of GLM-5.2, which lack the key, by their context length. */
    double least = arch_number(graph, "context_with_shared_indexers");
    bool shares = least > 0 && (double)gguf_arch_count(metadata, "context_length", 0, 0) >= least;
    return !shares || block < FIRST_SHARED_FROM ||
           (block - FIRST_SHARED_FROM) % SHARING_BLOCKS == 0;
}

static bool attends(const Graph *graph, size_t block)
{
    return graph->loader->attention[block].attention != ATTENTION_LINEAR;
}

static bool is_shared_later(const Graph *graph)
{
    for (size_t block = graph->block + 1; block < graph_network(graph)->block_count; block++)
        if (attends(graph, block))
            return !has_own_indexer(graph, block);
    return false;
}

static Node *earlier_selection(Graph *graph)
{
    /* Some files repeat the tensors in every block, since llama.cpp once needed that. */
    static const char *const unused[] = {
        "indexer.attn_q_b.weight",      "indexer.attn_k.weight", "indexer.k_norm.weight",
        "indexer.k_norm.bias",          "indexer.proj.weight",   "indexer_compressor_gate.weight",
        "indexer_compressor_ape.weight"};
    for (size_t i = 0; i < G_N_ELEMENTS(unused); i++)
        graph_ignore(graph, unused[i]);
    size_t block = graph->block;
    while (block > 0 && !(attends(graph, block) && has_own_indexer(graph, block)))
        block--;
    return graph_shared(graph, "selection", block);
}

void indexer_select(Graph *graph, Node *x, Node *q_latent, AttentionOptions *attention)
{
    if (!arch_flag(graph, "indexer"))
        return;
    bool pools = arch_flag(graph, "pooled_indexer");
    attention->pool = pools ? hparam_count(graph, "attention.indexer.kpool", 0, 2, MAX_POOL) : 1;
    if (!hparam_flag(graph, "attention.indexer.kpool_select_tail", true))
        graph_complain(graph, "its first tokens attend to nothing");
    if (!has_own_indexer(graph, graph->block)) {
        attention->selection = earlier_selection(graph);
        return;
    }
    size_t n_head = hparam_count(graph, "attention.indexer.head_count", 0, 1, MAX_HEADS);
    size_t head_dim = hparam_count(graph, "attention.indexer.key_length", 0, 1, MAX_HEAD_DIM);
    size_t top_k = hparam_count(graph, "attention.indexer.top_k", 0, attention->pool, MAX_TOP_K);

    Node *q = op_router_linear(graph, "indexer.attn_q_b", q_latent, n_head * head_dim);
    q = op_rope(graph, q, n_head, ROPE_FULL);
    Node *k = op_router_linear(graph, "indexer.attn_k", x, head_dim);
    k = op_norm(graph, "indexer.k_norm", k, (NormOptions){head_dim, true, KEY_NORM_EPSILON});
    k = op_rope(graph, k, 1, ROPE_FULL);
    if (pools)
        k = op_pool(graph, k, op_router_linear(graph, "indexer_compressor_gate", x, head_dim),
                    "indexer_compressor_ape.weight", (PoolOptions){.pool = attention->pool});
    Node *weights = op_router_linear(graph, "indexer.proj", x, n_head);
    IndexerOptions options = {n_head, attention->pool, top_k / attention->pool};
    Node *selection = op_select_keys(graph, q, k, weights, options);
    if (is_shared_later(graph))
        graph_share(graph, "selection", graph->block, selection);
    attention->selection = selection;
}

/* Qwen's indexer scores pools of tokens by their mean key, and weighs its heads alike:
 *
 *     q = rope(norm(Wq x))              [n_head, head_dim]
 *     k = rope(norm(mean(Wk x)))        [head_dim], at the position of a pool's first token
 */
void indexer_select_pools(Graph *graph, Node *x, AttentionOptions *attention)
{
    if (!arch_flag(graph, "mean_pooled_indexer"))
        return;
    size_t pool = hparam_count(graph, "attention.compress_ratios", 0, 0, MAX_POOL);
    /* Some converted files have no pools, and llama.cpp then attends to every token. */
    if (pool == 0) {
        static const char *const unused[] = {"indexer.q_proj.weight", "indexer.q_norm.weight",
                                             "indexer.k_proj.weight", "indexer.k_norm.weight"};
        for (size_t i = 0; i < G_N_ELEMENTS(unused); i++)
            graph_ignore(graph, unused[i]);
        return;
    }
    size_t n_head = hparam_count(graph, "attention.indexer.head_count", 0, 1, MAX_HEADS);
    size_t head_dim = hparam_count(graph, "attention.indexer.key_length", 0, 1, MAX_HEAD_DIM);
    size_t top_k = hparam_count(graph, "attention.indexer.top_k", 0, pool, MAX_TOP_K);

    Node *q, *k;
    if (graph_find(graph, "indexer.qk_proj.weight")) {
        Node *both = op_router_linear(graph, "indexer.qk_proj", x, (n_head + 1) * head_dim);
        q = op_slice(graph, both, 1, 0, n_head * head_dim);
        k = op_slice(graph, both, 1, n_head * head_dim, head_dim);
    } else {
        q = op_router_linear(graph, "indexer.q_proj", x, n_head * head_dim);
        k = op_router_linear(graph, "indexer.k_proj", x, head_dim);
    }
    q = op_rope(graph, head_norm(graph, "indexer.q_norm", q, head_dim), n_head, ROPE_FULL);
    k = norm(graph, "indexer.k_norm", op_pool(graph, k, NULL, NULL, (PoolOptions){.pool = pool}));
    k = op_rope_as(graph, k, 1, ROPE_FULL, (RopeUse){.pool = pool});
    attention->pool = pool;
    attention->selection =
        op_select_keys(graph, q, k, NULL, (IndexerOptions){n_head, pool, top_k / pool});
}
