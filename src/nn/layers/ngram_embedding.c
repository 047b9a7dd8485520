/* Qwen4's n-gram embedding. Each token looks up e, a row for each hash of its latest tokens. One
 * block adds a value from e to each stream of the residual x, as far as the stream agrees with a
 * key:
 *
 *     gate = agreement(norm(Wk e), norm(x))        [n_stream]
 *     v = gate * Wv e                              [n_stream, n_embd]
 *     y = v + silu(conv(norm(v)))
 *
 * The convolution's taps lie as far apart as the longest n-gram is long. */
#include "nn/layers/connections.h"
#include "nn/ops/ngrams.h"
#include "nn/ops/streams.h"

#include <string.h>

static void read_constants(Graph *graph, const char *name, size_t count, uint64_t *constants)
{
    const GgufMetadata *metadata = graph_network(graph)->export->metadata;
    g_autofree char *key = gguf_arch_key(metadata, name);
    g_autofree uint64_t *stated = gguf_get_numbers(metadata, key, GGUF_U64, count);
    if (stated)
        memcpy(constants, stated, count * sizeof *stated);
    else
        graph_complain(graph, "%s is not a list of %zu integers of 64 bits", key, count);
}

static size_t ngram_size(Graph *graph)
{
    return hparam_count(graph, "ple.ngram_size", 0, 2, MAX_NGRAM);
}

/* llama.cpp runs one such block at most. */
static uint64_t ngram_block(const Graph *graph)
{
    const GgufMetadata *metadata = graph_network(graph)->export->metadata;
    g_autofree char *key = gguf_arch_key(metadata, "ple.layers");
    return gguf_get_count(metadata, key, NO_BLOCK);
}

bool block_has_ngram_embedding(const Graph *graph)
{
    return ngram_block(graph) == graph->block;
}

void ngram_embeddings(Graph *graph)
{
    if (ngram_block(graph) == NO_BLOCK)
        return;
    NgramOptions options = {.size = ngram_size(graph)};
    options.heads_per_ngram =
        hparam_count(graph, "ple.heads_per_ngram", 0, 1, MAX_NGRAM_HEADS / (options.size - 1));
    options.end_token = (uint32_t)hparam_count(graph, "ple.eos_token_id", SIZE_MAX, 0, UINT32_MAX);
    size_t heads = ngram_head_count(&options);
    read_constants(graph, "ple.layer_multipliers", options.size, options.multipliers);
    read_constants(graph, "ple.head_offsets", heads, options.first_rows);
    read_constants(graph, "ple.head_vocab_sizes", heads, options.row_counts);
    size_t dim = hparam_count(graph, "embedding_length_per_layer_input", 0, 1, MAX_HEAD_DIM);
    graph_share(graph, "n-grams", 0, op_ngram_lookup(graph, "per_layer_token_embd", dim, &options));
}

Node *layer_ngram_embedding(Graph *graph, Node *x)
{
    size_t n_embd = graph_network(graph)->n_embd;
    size_t kernel = hparam_count(graph, "ple.conv_kernel", 0, 1, MAX_KERNEL);
    Node *looked_up = graph_shared(graph, "n-grams", 0);
    Node *key = op_linear(graph, "ple_key", looked_up, x->width);
    Node *value = op_linear(graph, "ple_value", looked_up, n_embd);
    key = stream_norm(graph, "ple_norm_key", key);
    Node *query = stream_norm(graph, "ple_norm_query", x);
    value = op_mix_streams(graph, value, op_agreement(graph, key, query, x->width / n_embd), 1);
    Node *local = stream_norm(graph, "ple_norm_conv", value);
    local = op_dilated_convolution(graph, "ple_conv1d.weight", local, kernel, ngram_size(graph));
    return op_add(graph, value, op_activation(graph, ACTIVATION_SILU, local, NULL));
}
