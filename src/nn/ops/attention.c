/* Scaled dot-product attention, for each head of each sequence:
 *
 *     P = softmax(cap(scale * Q Kᵀ) + mask)        Y = P V
 *
 * where cap(s) = c tanh(s / c). Going backward, with dP = dY Vᵀ and dS the gradient of Q Kᵀ:
 *
 *     dV += Pᵀ dY        dQ += dS K        dK += dSᵀ Q
 *
 * The mask hides later keys unless attention is bidirectional, those outside a window, and those
 * that an indexer did not select.
 * A head's sink (Xiao et al. 2023; OpenAI 2025, "gpt-oss") is one more score in every softmax, with
 * no value. It leaves the backward pass as it is, since its own dP is 0.
 *
 * Queries go in tiles, and P is computed again for the backward pass, so that no square of
 * positions is ever held. */
#include "nn/matmul.h"
#include "nn/ops/op.h"

/* The fewer queries in a tile, the less is computed only to be masked. */
enum { TILE_QUERIES = 64 };

/* One head of one sequence. Keys and values start at position 0, and the rest at the batch's. */
typedef struct {
    const OpCall *call;
    const AttentionOptions *options;
    Operand q, k, v;
    size_t y_offset;   /* of its first output, in y and in dy */
    const float *sink; /* or NULL */
} AttentionHead;

/* Some queries of a head, and the keys that any of them attends to. */
typedef struct {
    size_t first_query, queries;
    size_t first_key, keys;
} AttentionTile;

/* The node's input that holds the values. */
static size_t value_input(const OpCall *call)
{
    return call->node->cache.value_dim ? 2 : 1;
}

/* A sequence's cache has a row for each position: the keys of all heads, then their values. */
static Operand cache_of(const OpCall *call, size_t sequence)
{
    const CacheShape *shape = &call->node->cache;
    return (Operand){call->cache + sequence * cache_floats(shape, call->max_length),
                     cache_floats(shape, 1), false};
}

static Operand input_of(const OpCall *call, size_t input, size_t sequence)
{
    size_t width = call->node->inputs[input]->width;
    return (Operand){call->x[input] + sequence * call->length * width, width, false};
}

static AttentionHead head_of(const OpCall *call, size_t sequence, size_t index)
{
    const AttentionOptions *options = call->node->options;
    size_t y_offset = sequence * call->length * call->node->width + index * options->value_dim;
    AttentionHead head = {call,
                          options,
                          input_of(call, 0, sequence),
                          input_of(call, 1, sequence),
                          input_of(call, value_input(call), sequence),
                          y_offset,
                          options->sinks ? call->weights->values + index : NULL};
    if (call->cache) {
        head.k = head.v = cache_of(call, sequence);
        head.v.values += value_input(call) == 2 ? options->n_head_kv * options->key_dim : 0;
    }
    size_t kv_head = index / (options->n_head / options->n_head_kv);
    head.q.values += index * options->key_dim;
    head.k.values += kv_head * options->key_dim;
    head.v.values += kv_head * (value_input(call) == 2 ? options->value_dim : options->key_dim);
    return head;
}

static size_t first_key_of(const AttentionOptions *options, size_t position)
{
    if (options->window && options->bidirectional)
        return position - MIN(position, options->window / 2);
    if (options->window && options->chunked)
        return position - position % options->window;
    return options->window && position >= options->window ? position + 1 - options->window : 0;
}

/* One past the last key of a position. */
static size_t end_key_of(const AttentionHead *head, size_t position)
{
    const AttentionOptions *options = head->options;
    size_t length = head->call->n_past + head->call->length;
    if (!options->bidirectional)
        return position + 1;
    return options->window ? MIN(position + options->window / 2 + 1, length) : length;
}

static AttentionTile tile_at(const AttentionHead *head, size_t first_query)
{
    size_t queries = MIN(TILE_QUERIES, head->call->length - first_query);
    size_t position = head->call->n_past + first_query;
    size_t first_key = first_key_of(head->options, position);
    return (AttentionTile){first_query, queries, first_key,
                           end_key_of(head, position + queries - 1) - first_key};
}

static Operand from_row(Operand matrix, size_t row, bool transposed)
{
    return (Operand){matrix.values + row * matrix.stride, matrix.stride, transposed};
}

/* pairs = A Bᵀ, for the tile's rows of A, which go by query, and of B, which go by key. */
static bool multiply_pairs(AttentionTile tile, Operand a, Operand b, size_t dim, float *pairs,
                           GError **error)
{
    Matmul product = {.rows = tile.queries,
                      .depth = dim,
                      .columns = tile.keys,
                      .left = from_row(a, tile.first_query, false),
                      .right = from_row(b, tile.first_key, true),
                      .stride = tile.keys};
    product.result = pairs;
    return matmul_here(&product, error);
}

/* `query` counts from the head's first, and `scores` from `first_key`. */
static void mask_unselected(const AttentionHead *head, size_t query, size_t first_key,
                            float *scores)
{
    const OpCall *call = head->call;
    if (!head->options->selection)
        return;
    size_t top_k = head->options->selection->width;
    size_t token = head->y_offset / call->node->width + query;
    selection_mask_scores(call->x[value_input(call) + 1] + token * top_k, top_k,
                          head->options->pool, call->n_past + query, first_key, scores);
}

/* From one query's products with its keys to their probabilities. */
static void softmax_with_sink(const AttentionHead *head, float *row, size_t keys, float cap)
{
    float log_sum = row_kernels()->softmax(row, keys, head->options->scale, cap);
    if (head->sink)
        row_kernels()->scale(row, keys, sigmoid(log_sum - *head->sink));
}

/* P, as [queries, keys]. `cap_slopes` is NULL, or gets the derivatives of the cap. */
static bool find_probabilities(const AttentionHead *head, AttentionTile tile, float *p,
                               float *cap_slopes, GError **error)
{
    const RowKernels *kernels = row_kernels();
    float scale = head->options->scale, cap = head->options->cap;
    if (!multiply_pairs(tile, head->q, head->k, head->options->key_dim, p, error))
        return false;
    if (cap_slopes) {
        kernels->cap(p, tile.queries * tile.keys, cap / scale);
        kernels->cap_slopes(p, tile.queries * tile.keys, cap / scale, cap_slopes);
        cap = 0;
    }
    for (size_t i = 0; i < tile.queries; i++) {
        float *row = p + i * tile.keys;
        size_t position = head->call->n_past + tile.first_query + i;
        size_t begin = first_key_of(head->options, position) - tile.first_key;
        size_t end = end_key_of(head, position) - tile.first_key;
        mask_unselected(head, tile.first_query + i, tile.first_key, row);
        softmax_with_sink(head, row + begin, end - begin, cap);
        floats_zero(row, begin);
        floats_zero(row + end, tile.keys - end);
    }
    return true;
}

static bool forward_head(void *context, size_t task, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const OpCall *call = context;
    const AttentionOptions *options = call->node->options;
    AttentionHead head = head_of(call, task / options->n_head, task % options->n_head);
    g_autofree float *p =
        g_new(float, MIN(TILE_QUERIES, call->length) * (call->n_past + call->length));
    for (size_t first = 0; first < call->length; first += TILE_QUERIES) {
        AttentionTile tile = tile_at(&head, first);
        Matmul y = {.rows = tile.queries,
                    .depth = tile.keys,
                    .columns = options->value_dim,
                    .left = {p, tile.keys, false},
                    .right = from_row(head.v, tile.first_key, false),
                    .result = call->y + head.y_offset + first * call->node->width,
                    .stride = call->node->width};
        if (!find_probabilities(&head, tile, p, NULL, error) || !matmul_here(&y, error))
            return false;
    }
    return true;
}

/* For a sequence's single token, setting up a matrix product would cost more than its work. All
 * heads go together, so that the cache is read in one sweep. */
static bool forward_token(void *context, size_t sequence, unsigned worker G_GNUC_UNUSED,
                          GError **error G_GNUC_UNUSED)
{
    const OpCall *call = context;
    const AttentionOptions *options = call->node->options;
    const RowKernels *kernels = row_kernels();
    size_t first_key = first_key_of(options, call->n_past), keys = call->n_past + 1 - first_key;
    g_autofree float *p = g_new(float, options->n_head *keys);
    g_autofree AttentionHead *heads = g_new(AttentionHead, options->n_head);
    for (size_t h = 0; h < options->n_head; h++)
        heads[h] = head_of(call, sequence, h);
    for (size_t i = 0; i < keys; i++)
        for (size_t h = 0; h < options->n_head; h++)
            p[h * keys + i] =
                kernels->dot(heads[h].q.values, from_row(heads[h].k, first_key + i, false).values,
                             options->key_dim);
    for (size_t h = 0; h < options->n_head; h++) {
        mask_unselected(&heads[h], 0, first_key, p + h * keys);
        softmax_with_sink(&heads[h], p + h * keys, keys, options->cap);
    }
    floats_zero(call->y + sequence * call->node->width, call->node->width);
    for (size_t i = 0; i < keys; i++)
        for (size_t h = 0; h < options->n_head; h++)
            kernels->add(call->y + heads[h].y_offset,
                         from_row(heads[h].v, first_key + i, false).values, p[h * keys + i],
                         options->value_dim);
    return true;
}

static void append_to_cache(const void *context, size_t token)
{
    const OpCall *call = context;
    Operand cache = cache_of(call, token / call->length);
    float *row = (float *)from_row(cache, call->positions[token], false).values;
    for (size_t input = 1; input <= value_input(call); input++) {
        size_t width = call->node->inputs[input]->width;
        floats_copy(row, call->x[input] + token * width, width);
        row += width;
    }
}

static bool attention_forward(const OpCall *call, GError **error)
{
    const AttentionOptions *options = call->node->options;
    if (call->cache && !options->cache_owner &&
        !runtime_each_row(call->runtime, call->rows, append_to_cache, call, error))
        return false;
    if (call->length == 1)
        return runtime_spread(call->runtime, call->sequences, forward_token, (void *)call, error);
    return runtime_spread(call->runtime, call->sequences * options->n_head, forward_head,
                          (void *)call, error);
}

/* Adds left · right to the gradient of a head's part of an input, from one of its rows on. */
static bool add_gradient(const OpCall *call, size_t input, Operand part, size_t first_row,
                         Matmul product, GError **error)
{
    product.result = call->dx[input] + (part.values - call->x[input]) + first_row * part.stride;
    product.stride = part.stride;
    product.accumulate = true;
    return matmul_here(&product, error);
}

/* `scratch` holds three times [queries, keys]. */
static bool backward_tile(const AttentionHead *head, AttentionTile tile, float *scratch,
                          GError **error)
{
    const OpCall *call = head->call;
    const AttentionOptions *options = head->options;
    size_t count = tile.queries * tile.keys;
    float *p = scratch, *ds = p + count, *cap_slopes = options->cap > 0 ? ds + count : NULL;
    Operand dy = {call->dy + head->y_offset, call->node->width, false};
    if (!find_probabilities(head, tile, p, cap_slopes, error) ||
        !multiply_pairs(tile, dy, head->v, options->value_dim, ds, error))
        return false;
    for (size_t at = 0; at < count; at += tile.keys)
        row_kernels()->softmax_back(p + at, tile.keys, options->scale, ds + at);
    if (cap_slopes)
        row_kernels()->multiply(ds, cap_slopes, count, ds);

    Matmul dq = {tile.queries, tile.keys, options->key_dim, .left = {ds, tile.keys, false},
                 .right = from_row(head->k, tile.first_key, false)};
    Matmul dk = {tile.keys, tile.queries, options->key_dim, .left = {ds, tile.keys, true},
                 .right = from_row(head->q, tile.first_query, false)};
    Matmul dv = {tile.keys, tile.queries, options->value_dim, .left = {p, tile.keys, true},
                 .right = from_row(dy, tile.first_query, false)};
    return add_gradient(call, 0, head->q, tile.first_query, dq, error) &&
           add_gradient(call, 1, head->k, tile.first_key, dk, error) &&
           add_gradient(call, value_input(call), head->v, tile.first_key, dv, error);
}

/* The heads that share keys go together, so that the sums of their gradients have one order. */
static bool backward_kv_head(void *context, size_t task, unsigned worker G_GNUC_UNUSED,
                             GError **error)
{
    const OpCall *call = context;
    const AttentionOptions *options = call->node->options;
    size_t sharing = options->n_head / options->n_head_kv;
    g_autofree float *scratch =
        runtime_floats(3 * MIN(TILE_QUERIES, call->length) * call->length, error);
    for (size_t i = 0; scratch && i < sharing; i++) {
        AttentionHead head =
            head_of(call, task / options->n_head_kv, task % options->n_head_kv * sharing + i);
        for (size_t first = 0; first < call->length; first += TILE_QUERIES)
            if (!backward_tile(&head, tile_at(&head, first), scratch, error))
                return false;
    }
    return scratch != NULL;
}

static bool attention_backward(const OpCall *call, GError **error)
{
    const AttentionOptions *options = call->node->options;
    return runtime_spread(call->runtime, call->sequences * options->n_head_kv, backward_kv_head,
                          (void *)call, error);
}

/* On average a causal token attends to half of its sequence. */
static uint64_t attention_cost(const Node *node, size_t length)
{
    const AttentionOptions *options = node->options;
    return (uint64_t)(node->inputs[0]->width + node->width) * length /
           (options->bidirectional ? 1 : 2);
}

static const Node *attention_source(const Node *node, uint32_t *column)
{
    const AttentionOptions *options = node->options;
    size_t kv_head = *column / options->value_dim / (options->n_head / options->n_head_kv);
    *column = (uint32_t)(kv_head * options->value_dim + *column % options->value_dim);
    return node->cache.value_dim ? node->inputs[2] : NULL;
}

const Op OP_ATTENTION = {.forward = attention_forward,
                         .backward = attention_backward,
                         .cost = attention_cost,
                         .backward_reads_x = true,
                         .proportional_to = attention_source};

Node *op_attention(Graph *graph, Node *q, Node *k, Node *v, AttentionOptions options)
{
    Node node = {&OP_ATTENTION, .inputs = {q, k, v}, options.n_head * options.value_dim};
    node.inputs[v ? 3 : 2] = options.selection;
    node.cache = (CacheShape){options.n_head_kv, options.key_dim, v ? options.value_dim : 0,
                              options.window, .owner = options.cache_owner};
    if (graph_network(graph)->bidirectional && !options.bidirectional)
        graph_complain(graph, "its kind of attention runs only causally");
    if (options.sinks)
        node.parameter.weight = graph_claim(graph, options.sinks, (Shape){1, {options.n_head}});
    return graph_add(graph, node, &options, sizeof options);
}
