/* Grouped-query attention (Vaswani et al. 2017; Ainslie et al. 2023), with the variations that
 * models add to it:
 *
 *     q = rope(q_norm(Wq x))        [n_head, key_dim]
 *     k = rope(k_norm(Wk x))        [n_head_kv, key_dim]
 *     v = Wv x                      [n_head_kv, value_dim]
 *     y = Wo attention(q, k, v)
 *
 * Wq, Wk and Wv may be one matrix. Qwen3.5 has a gate after each head's queries, whose sigmoid
 * multiplies that head's output. Gemma 4 normalizes the values, may take Wk x for them, and has
 * blocks that attend to an earlier block's keys and values. Other models take the gate from a
 * matrix of its own, give heads a sink, or sharpen the queries of late positions. */
#include "export/gguf/task.h"
#include "nn/layers/indexer.h"

#include <math.h>

static AttentionOptions read_options(Graph *graph)
{
    const Network *network = graph_network(graph);
    const BlockAttention *type = graph_attention(graph);
    AttentionOptions options = {.window = type->window};
    options.n_head = hparam_count(graph, "attention.head_count", 0, 1, MAX_HEADS);
    options.n_head_kv =
        hparam_count(graph, "attention.head_count_kv", options.n_head, 0, MAX_HEADS);
    if (options.n_head_kv == 0 || options.n_head % options.n_head_kv != 0)
        graph_complain(graph, "its %zu heads cannot share %zu keys", options.n_head,
                       options.n_head_kv);
    size_t even_dim = network->n_embd / options.n_head;
    options.key_dim = hparam_count(graph, "attention.key_length", even_dim, 1, MAX_HEAD_DIM);
    options.value_dim = hparam_count(graph, "attention.value_length", even_dim, 1, MAX_HEAD_DIM);
    if (type->attention == ATTENTION_SLIDING) {
        /* Without a window the block attends fully, which heads of another size cannot. */
        if (type->window == 0 && hparam_count(graph, "attention.key_length_swa", 0, 0, SIZE_MAX))
            graph_complain(graph, "its sliding window is 0");
        options.key_dim =
            hparam_count(graph, "attention.key_length_swa", options.key_dim, 1, MAX_HEAD_DIM);
        options.value_dim =
            hparam_count(graph, "attention.value_length_swa", options.value_dim, 1, MAX_HEAD_DIM);
    }

    /* llama.cpp knows the 27B Gemmas, which scale by n_embd / n_head, by their number of blocks. */
    bool by_width =
        arch_number(graph, "blocks_with_queries_scaled_by_width") == (double)network->block_count;
    options.scale = (float)arch_number(graph, "query_scale");
    if (options.scale == 0)
        options.scale = 1 / sqrtf((float)(by_width ? MAX(even_dim, 1) : options.key_dim));
    options.scale = hparam_multiplier(graph, "attention.scale", options.scale);
    options.cap = hparam_real(graph, "attn_logit_softcapping", arch_number(graph, "attention_cap"));
    options.chunked = arch_number(graph, "chunk") > 0;
    if (options.chunked && hparam_count(graph, "attention.sliding_window", 1, 0, SIZE_MAX) == 0)
        graph_complain(graph, "its chunks have a length of 0");
    options.bidirectional = network->bidirectional;
    /* llama.cpp centres a window on its token only in encoders. */
    if (options.bidirectional && options.window && !task_is_encoder(network->export->metadata))
        graph_complain(graph, "it is a bidirectional decoder with a sliding window");
    if (graph_find(graph, "attn_sinks.weight"))
        options.sinks = "attn_sinks.weight";
    return options;
}

/* Some architectures leave RoPE out of certain blocks (NoPE; Kazemnejad et al. 2023). */
static bool block_has_rope(const Graph *graph, const AttentionOptions *options)
{
    size_t period = (size_t)arch_number(graph, "no_rope_period");
    if (period > 0 && (graph->block + 1) % period == 0)
        return false;
    return options->window > 0 || !arch_flag(graph, "rope_only_in_windows");
}

static Node *norm_and_rope(Graph *graph, const char *norm_name, Node *x, size_t n_head,
                           const AttentionOptions *options)
{
    size_t norm_dim = arch_flag(graph, "qk_norm_across_heads") ? x->width : options->key_dim;
    if (graph_find(graph, text_short("%s.weight", norm_name).text))
        x = head_norm(graph, norm_name, x, norm_dim);
    if (!block_has_rope(graph, options))
        return x;
    x = op_rope(graph, x, n_head, options->window ? ROPE_SLIDING : ROPE_FULL);
    /* Llama 4 has a norm without gains. llama.cpp knows Maverick, which lacks it, by its experts.
     */
    double exception = arch_number(graph, "qk_norm_unless_experts");
    if (exception > 0 && exception != (double)graph_network(graph)->n_expert)
        x = head_norm(graph, NULL, x, options->key_dim);
    return x;
}

/* Ministral 3 tunes the temperature in every block, by steps of its original context. Llama 4 does
 * so in those without RoPE, by steps of a chunk, and counts positions from 1. */
static Node *tune_temperature(Graph *graph, Node *q, const AttentionOptions *options)
{
    float beta = 0;
    size_t period = 0, offset = 0;
    if (arch_flag(graph, "stated_temperature")) {
        beta = hparam_real(graph, "attention.temperature_scale", 0);
        period = graph_network(graph)->ropes[ROPE_FULL].original_context;
    } else if (!block_has_rope(graph, options)) {
        beta = (float)arch_number(graph, "temperature_without_rope");
        period = (size_t)arch_number(graph, "chunk");
        offset = 1;
    }
    if (beta > 0 && period == 0)
        graph_complain(graph, "its attention's temperature has no context length to go by");
    return beta > 0 ? op_temperature(graph, q, beta, period, offset) : q;
}

/* The attention of an earlier block, whose KV cache this block uses. */
static const Node *find_cache_owner(Graph *graph, size_t block, const AttentionOptions *own)
{
    const Graph *earlier = &graph_network(graph)->blocks[block];
    for (size_t i = 0; i < earlier->node_count; i++) {
        const CacheShape *cache = &earlier->nodes[i]->cache;
        if (cache->n_head == own->n_head_kv && cache->key_dim == own->key_dim &&
            cache->value_dim == own->value_dim && cache->window == own->window)
            return earlier->nodes[i];
    }
    graph_complain(graph, "block %zu cannot share the keys of block %zu", graph->block, block);
    return earlier->output;
}

Node *layer_attention(Graph *graph, Node *x)
{
    AttentionOptions options = read_options(graph);
    const BlockAttention *type = graph_attention(graph);
    bool gated = arch_flag(graph, "gated_queries"),
         normed_values = arch_flag(graph, "normed_values");
    size_t q_rows = options.n_head * options.key_dim * (gated ? 2 : 1);
    size_t k_rows = options.n_head_kv * options.key_dim;
    size_t v_rows = options.n_head_kv * options.value_dim;

    Node *q, *k, *v;
    if (type->kv_block != graph->block) {
        q = op_linear(graph, "attn_q", x, q_rows);
        k = graph_shared(graph, "keys", type->kv_block);
        v = graph_shared(graph, "values", type->kv_block);
        options.cache_owner = find_cache_owner(graph, type->kv_block, &options);
        /* llama.cpp's converter keeps these where a checkpoint has them, and nothing uses them. */
        graph_ignore(graph, "attn_k.weight");
        graph_ignore(graph, "attn_v.weight");
        graph_ignore(graph, "attn_k_norm.weight");
    } else if (graph_find(graph, "attn_qkv.weight")) {
        Node *qkv = op_linear(graph, "attn_qkv", x, q_rows + k_rows + v_rows);
        q = op_slice(graph, qkv, 1, 0, q_rows);
        k = op_slice(graph, qkv, 1, q_rows, k_rows);
        v = op_slice(graph, qkv, 1, q_rows + k_rows, v_rows);
    } else {
        bool keys_are_values =
            normed_values && k_rows == v_rows && !graph_find(graph, "attn_v.weight");
        q = op_linear(graph, "attn_q", x, q_rows);
        k = op_linear(graph, "attn_k", x, k_rows);
        v = keys_are_values ? k : op_linear(graph, "attn_v", x, v_rows);
    }

    Node *gate = NULL;
    if (gated) {
        gate = op_slice(graph, q, options.n_head, options.key_dim, options.key_dim);
        q = op_slice(graph, q, options.n_head, 0, options.key_dim);
    } else if (graph_find(graph, "attn_gate.weight")) {
        size_t head_gates = arch_flag(graph, "gate_for_each_head") ? 1 : options.value_dim;
        gate = op_linear(graph, "attn_gate", x, options.n_head * head_gates);
    }
    q = norm_and_rope(graph, "attn_q_norm", q, options.n_head, &options);
    q = tune_temperature(graph, q, &options);
    if (!options.cache_owner) {
        if (normed_values)
            v = head_norm(graph, NULL, v, options.value_dim);
        k = norm_and_rope(graph, "attn_k_norm", k, options.n_head_kv, &options);
    }
    if (type->shares_kv) {
        graph_share(graph, "keys", graph->block, k);
        graph_share(graph, "values", graph->block, v);
    }

    indexer_select_pools(graph, x, &options);
    Node *heads = op_attention(graph, q, k, v, options);
    if (gate)
        heads = op_mul(graph, heads, op_sigmoid(graph, gate));
    Node *y = op_linear(graph, "attn_output", heads, x->width);
    float scale =
        arch_flag(graph, "scaled_values") ? hparam_real(graph, "attention.value_scale", 0) : 0;
    return scale > 0 ? op_scale(graph, y, scale) : y;
}

/* GPT-J's parallel block: attention(norm(x)) + mlp(norm(x)), where x is the residual. The two share
 * one norm unless the model has a second. */
Node *layer_attention_beside_mlp(Graph *graph, Node *x)
{
    Node *normed = norm(graph, "attn_norm", x);
    Node *attended = layer_attention(graph, normed);
    if (graph_find(graph, "ffn_norm.weight"))
        normed = norm(graph, "ffn_norm", x);
    return op_add(graph, attended, layer_mlp(graph, normed));
}
