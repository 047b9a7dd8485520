/* DeepSeek-V4's attention. A token gathers its keys K, and all its heads Q attend to them together:
 *
 *     P = softmax(scale * Q Kᵀ, sink)        Y = P K
 *     dQ += dS K        dK += Pᵀ dY + dSᵀ Q
 *
 * A head's sink is one more score, with no value, and dS is the gradient of Q Kᵀ. The cache has a
 * row for each position: that of kv, and then that of the pooled entries. */
#include "nn/matmul.h"
#include "nn/ops/compression.h"
#include "nn/ops/op.h"

enum { INPUT_Q, INPUT_KV, INPUT_POOLED, INPUT_SELECTION };

typedef struct {
    size_t input, position;
} KeySource;

/* One token's work. */
typedef struct {
    const OpCall *call;
    size_t token, n_head, dim, count;
    KeySource *sources; /* of each key */
    float *keys;        /* [count, dim] */
    float *p;           /* [n_head, count + 1], with the sinks' last */
} TokenKeys;

static void token_keys_clear(TokenKeys *keys)
{
    g_free(keys->sources);
    g_free(keys->keys);
    g_free(keys->p);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TokenKeys, token_keys_clear)

static float *cached_row(const OpCall *call, size_t sequence, KeySource source)
{
    const CacheShape *shape = &call->node->cache;
    return call->cache + sequence * cache_floats(shape, call->max_length) +
           cache_floats(shape, source.position) + (source.input - INPUT_KV) * shape->key_dim;
}

/* Where a key lies in its input, and in that input's gradient. */
static size_t offset_of(const TokenKeys *keys, KeySource source)
{
    return (keys->token - keys->token % keys->call->length + source.position) * keys->dim;
}

static void list_sources(TokenKeys *keys)
{
    const OpCall *call = keys->call;
    const CompressedAttentionOptions *options = call->node->options;
    size_t end = call->positions[keys->token] + 1, window = MIN(end, options->window);
    size_t pools = call->x[INPUT_POOLED] ? end / options->pool : 0;
    const float *selection = call->x[INPUT_SELECTION];
    if (selection) {
        size_t top_k = call->node->inputs[INPUT_SELECTION]->width;
        selection += keys->token * top_k;
        pools = MIN(pools, top_k);
    }
    keys->count = window + pools;
    keys->sources = g_new0(KeySource, keys->count);
    for (size_t i = 0; i < window; i++)
        keys->sources[i] = (KeySource){INPUT_KV, end - window + i};
    for (size_t i = 0; i < pools; i++) {
        size_t pool = selection ? (size_t)selection[i] : i;
        keys->sources[window + i] = (KeySource){INPUT_POOLED, (pool + 1) * options->pool - 1};
    }
}

/* scores = A Kᵀ.  A: [n_head, dim], scores: [n_head, count + 1], whose last column stays */
static bool score_keys(const TokenKeys *keys, const float *a, float *scores, GError **error)
{
    Matmul product = {keys->n_head,
                      keys->dim,
                      keys->count,
                      .left = {a, keys->dim, false},
                      .right = {keys->keys, keys->dim, true},
                      .stride = keys->count + 1};
    product.result = scores;
    return matmul_here(&product, error);
}

/* sums += scores K */
static bool add_weighted_keys(const TokenKeys *keys, const float *scores, float *sums,
                              GError **error)
{
    Matmul product = {keys->n_head,
                      keys->count,
                      keys->dim,
                      .left = {scores, keys->count + 1, false},
                      .right = {keys->keys, keys->dim, false},
                      .stride = keys->dim,
                      .accumulate = true};
    product.result = sums;
    return matmul_here(&product, error);
}

static bool token_keys_find(TokenKeys *keys, const OpCall *call, size_t token, GError **error)
{
    const CompressedAttentionOptions *options = call->node->options;
    *keys = (TokenKeys){call, token, options->n_head, .dim = call->node->cache.key_dim};
    list_sources(keys);
    size_t dim = keys->dim, stride = keys->count + 1;
    keys->keys = runtime_floats(keys->count * dim, error);
    keys->p = keys->keys ? runtime_floats(keys->n_head * stride, error) : NULL;
    if (!keys->p)
        return false;
    for (size_t i = 0; i < keys->count; i++) {
        KeySource source = keys->sources[i];
        floats_copy(keys->keys + i * dim,
                    call->cache ? cached_row(call, token / call->length, source)
                                : call->x[source.input] + offset_of(keys, source),
                    dim);
    }
    if (!score_keys(keys, call->x[INPUT_Q] + token * call->node->width, keys->p, error))
        return false;
    for (size_t head = 0; head < keys->n_head; head++) {
        keys->p[head * stride + keys->count] = call->weights->values[head] / options->scale;
        row_kernels()->softmax(keys->p + head * stride, stride, options->scale, 0);
    }
    return true;
}

static bool forward_token(void *context, size_t token, unsigned worker G_GNUC_UNUSED,
                          GError **error)
{
    const OpCall *call = context;
    float *y = call->y + token * call->node->width;
    floats_zero(y, call->node->width);
    g_auto(TokenKeys) keys = {0};
    return token_keys_find(&keys, call, token, error) && add_weighted_keys(&keys, keys.p, y, error);
}

static bool attention_forward(const OpCall *call, GError **error)
{
    size_t dim = call->node->cache.key_dim;
    for (size_t input = INPUT_KV; call->cache && input <= INPUT_POOLED && call->x[input]; input++)
        for (size_t row = 0; row < call->rows; row++)
            floats_copy(
                cached_row(call, row / call->length, (KeySource){input, call->positions[row]}),
                call->x[input] + row * dim, dim);
    return runtime_spread(call->runtime, call->rows, forward_token, (void *)call, error);
}

/* dk += scoresᵀ A.  A: [n_head, dim] */
static bool add_key_gradients(const TokenKeys *keys, const float *scores, const float *a, float *dk,
                              GError **error)
{
    Matmul product = {keys->count,
                      keys->n_head,
                      keys->dim,
                      .left = {scores, keys->count + 1, true},
                      .right = {a, keys->dim, false},
                      .stride = keys->dim,
                      .accumulate = true};
    product.result = dk;
    return matmul_here(&product, error);
}

static bool backward_token(const OpCall *call, size_t token, GError **error)
{
    const CompressedAttentionOptions *options = call->node->options;
    g_auto(TokenKeys) keys = {0};
    if (!token_keys_find(&keys, call, token, error))
        return false;
    size_t at = token * call->node->width, stride = keys.count + 1, dim = keys.dim;
    g_autofree float *ds = runtime_floats(keys.n_head * stride + keys.count * dim, error);
    if (!ds || !score_keys(&keys, call->dy + at, ds, error))
        return false;
    for (size_t head = 0; head < keys.n_head; head++)
        row_kernels()->softmax_back(keys.p + head * stride, stride, options->scale,
                                    ds + head * stride);
    float *dk = ds + keys.n_head * stride;
    if (!add_weighted_keys(&keys, ds, call->dx[INPUT_Q] + at, error) ||
        !add_key_gradients(&keys, keys.p, call->dy + at, dk, error) ||
        !add_key_gradients(&keys, ds, call->x[INPUT_Q] + at, dk, error))
        return false;
    for (size_t i = 0; i < keys.count; i++)
        row_kernels()->add(call->dx[keys.sources[i].input] + offset_of(&keys, keys.sources[i]),
                           dk + i * dim, 1, dim);
    return true;
}

/* A sequence's tokens go in turn, so that the sums of their keys' gradients have one order. */
static bool backward_sequence(void *context, size_t sequence, unsigned worker G_GNUC_UNUSED,
                              GError **error)
{
    const OpCall *call = context;
    for (size_t i = 0; i < call->length; i++)
        if (!backward_token(call, sequence * call->length + i, error))
            return false;
    return true;
}

static bool attention_backward(const OpCall *call, GError **error)
{
    return runtime_spread(call->runtime, call->sequences, backward_sequence, (void *)call, error);
}

/* For a token in the middle of its sequence. */
static uint64_t attention_cost(const Node *node, size_t length)
{
    const CompressedAttentionOptions *options = node->options;
    const Node *selection = node->inputs[INPUT_SELECTION];
    size_t pools = node->inputs[INPUT_POOLED] ? length / 2 / options->pool : 0;
    size_t keys =
        MIN(options->window, length / 2) + MIN(pools, selection ? selection->width : pools);
    return 2 * (uint64_t)node->width * keys;
}

const Op OP_COMPRESSED_ATTENTION = {.forward = attention_forward,
                                    .backward = attention_backward,
                                    .cost = attention_cost,
                                    .backward_reads_x = true};

Node *op_compressed_attention(Graph *graph, Node *q, Node *kv, Node *pooled, Node *selection,
                              CompressedAttentionOptions options)
{
    Node node = {&OP_COMPRESSED_ATTENTION, .inputs = {q, kv, pooled, selection}, q->width,
                 .cache = {1, kv->width, pooled ? pooled->width : 0, .window = options.window}};
    node.parameter.weight = graph_claim(graph, options.sinks, (Shape){1, {options.n_head}});
    return graph_add(graph, node, &options, sizeof options);
}
