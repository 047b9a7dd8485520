/* The lightning indexer of sparse attention (DeepSeek-AI 2025), which chooses the keys that a token
 * attends to. Tokens go in pools of `pool`, and token t scores each pool p that is whole by then:
 *
 *     score[t, p] = sum over heads h of weights[t, h] * relu(q[t, h] . k[last token of p])
 *
 * The value is the numbers of the top_k best pools. A positive factor of the scores changes no
 * choice, so none is applied. A choice has no gradient. The cache holds the rows of k. */
#include "nn/matmul.h"
#include "nn/ops/op.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    float score;
    uint32_t pool;
} ScoredPool;

/* A total order, so that the choice is the same everywhere. NaN comes last. */
static int best_first(const void *left, const void *right)
{
    const ScoredPool *a = left, *b = right;
    if (!isnan(a->score) != !isnan(b->score))
        return isnan(a->score) ? 1 : -1;
    if (a->score > b->score || a->score < b->score)
        return a->score > b->score ? -1 : 1;
    return (a->pool > b->pool) - (a->pool < b->pool);
}

/* The rows of k for one sequence, from position 0. */
static const float *keys_of(const OpCall *call, size_t sequence)
{
    const CacheShape *shape = &call->node->cache;
    return call->cache ? call->cache + sequence * cache_floats(shape, call->max_length)
                       : call->x[1] + sequence * call->length * shape->key_dim;
}

static bool score_pools(const OpCall *call, size_t token, ScoredPool *pools, size_t count,
                        GError **error)
{
    const IndexerOptions *options = call->node->options;
    size_t dim = call->node->cache.key_dim, n_head = options->n_head;
    const float *keys = keys_of(call, token / call->length) + (options->pool - 1) * dim;
    g_autofree float *products = runtime_floats(count * n_head, error);
    Matmul product = {.rows = count,
                      .depth = dim,
                      .columns = n_head,
                      .left = {keys, options->pool * dim, false},
                      .right = {call->x[0] + token * n_head * dim, dim, true},
                      .result = products,
                      .stride = n_head};
    if (!products || !matmul_here(&product, error))
        return false;
    const float *weights = call->x[2] ? call->x[2] + token * n_head : NULL;
    for (size_t p = 0; p < count; p++)
        for (size_t h = 0; h < n_head; h++)
            pools[p].score += (weights ? weights[h] : 1) * MAX(products[p * n_head + h], 0);
    return true;
}

static bool select_for_token(void *context, size_t token, unsigned worker G_GNUC_UNUSED,
                             GError **error)
{
    const OpCall *call = context;
    const IndexerOptions *options = call->node->options;
    size_t count = (call->positions[token] + 1) / options->pool;
    g_autofree ScoredPool *pools = g_new(ScoredPool, count);
    for (size_t p = 0; p < count; p++)
        pools[p] = (ScoredPool){.pool = (uint32_t)p};
    if (count > options->top_k) {
        if (!score_pools(call, token, pools, count, error))
            return false;
        qsort(pools, count, sizeof *pools, best_first);
    }
    for (size_t i = 0; i < options->top_k; i++)
        call->y[token * options->top_k + i] = i < count ? (float)pools[i].pool : NO_POOL;
    return true;
}

static bool select_forward(const OpCall *call, GError **error)
{
    size_t dim = call->node->cache.key_dim, batch = call->length * dim;
    for (size_t sequence = 0; call->cache && sequence < call->sequences; sequence++)
        floats_copy((float *)keys_of(call, sequence) + call->n_past * dim,
                    call->x[1] + sequence * batch, batch);
    return runtime_spread(call->runtime, call->rows, select_for_token, (void *)call, error);
}

/* Adds nothing, so that the inputs' gradients are zeros. */
static bool select_backward(const OpCall *call G_GNUC_UNUSED, GError **error G_GNUC_UNUSED)
{
    return true;
}

/* Only tokens with more pools than top_k behind them score any. */
static uint64_t select_cost(const Node *node, size_t length)
{
    const IndexerOptions *options = node->options;
    size_t pools = length / options->pool, unscored = MIN(options->top_k, pools);
    return node->inputs[0]->width * ((pools * pools - unscored * unscored) / MAX(2 * pools, 1));
}

const Op OP_SELECT_KEYS = {
    .forward = select_forward, .backward = select_backward, .cost = select_cost};

Node *op_select_keys(Graph *graph, Node *q, Node *k, Node *weights, IndexerOptions options)
{
    Node node = {&OP_SELECT_KEYS, .inputs = {q, k, weights}, options.top_k,
                 .cache = {.n_head = 1, .key_dim = k->width}};
    return graph_add(graph, node, &options, sizeof options);
}

void selection_mask_scores(const float *selection, size_t top_k, size_t pool, size_t position,
                           size_t first_key, float *scores)
{
    size_t count = (position + 1) / pool;
    if (count <= top_k)
        return;
    g_autofree bool *chosen = g_new0(bool, count);
    for (size_t i = 0; i < top_k; i++)
        if (selection[i] >= 0 && selection[i] < (float)count)
            chosen[(size_t)selection[i]] = true;
    for (size_t key = first_key; key < count * pool; key++)
        if (!chosen[key / pool])
            scores[key - first_key] = -INFINITY;
}
