#include "runtime/attention.h"

#include "runtime/kernels/row_kernels.h"
#include "runtime/matmul.h"

#include <string.h>

/* Queries scored together. The fewer, the less is computed only to be masked. */
enum { TILE = 64 };

typedef struct {
    const Block *block;
    const Network *network;
    const NetworkBlock *shape;
    TokenBatch *batch;
    const Overwritten *kept;
    float *gradient; /* of the batch's `qkv`, on the way back */
} Attention;

/* One head of one sequence. Keys and values start at position 0; the rest at the batch's. */
typedef struct {
    Operand queries, keys, values;
    float *mixed;
    size_t stride; /* of `mixed` */
} Head;

/* Of a head of queries or, after those, of keys. */
static const Weights *norm_of(const Attention *attention, size_t head)
{
    return &attention->block
                ->modules[head < attention->network->heads ? MODULE_QUERY_NORM : MODULE_KEY_NORM];
}

static void turn_head(const Attention *attention, float *head, size_t position, float sense)
{
    const Rotary *rotary = attention->shape->rotary;
    const TokenBatch *batch = attention->batch;
    const float *turns = rotary == &attention->network->rotary ? batch->turns : batch->window_turns;
    if (rotary)
        row_kernels()->turn(head, turns + position * 2 * rotary->dimensions, rotary->dimensions,
                            rotary->neighbours, sense);
}

static void prepare_token(const void *context, size_t token)
{
    const Attention *attention = context;
    const Network *network = attention->network;
    const TokenBatch *batch = attention->batch;
    size_t position = batch->position + token % batch->length;
    float *qkv = batch->qkv + token * attention_qkv_width(network);
    for (size_t i = 0; i < network->heads + network->kv_heads; i++) {
        float *head = qkv + i * network->head_width;
        const Weights *norm = norm_of(attention, i);
        if (norm->tensor && attention->kept)
            memcpy(attention->kept->qkv + (head - batch->qkv), head, norm->columns * sizeof *head);
        if (norm->tensor)
            weights_normalise(norm, network, head, head);
        turn_head(attention, head, position, 1);
    }
    size_t width = attention_cache_width(network);
    if (batch->cache)
        memcpy(batch->cache + (token / batch->length * batch->longest + position) * width,
               qkv + network->heads * network->head_width, width * sizeof(float));
}

static Head head_of(const Attention *attention, size_t sequence, size_t index)
{
    const Network *network = attention->network;
    const TokenBatch *batch = attention->batch;
    size_t width = network->head_width, queries = network->heads * width;
    size_t stride = attention_qkv_width(network);
    const float *qkv = batch->qkv + sequence * batch->length * stride;
    Head head = {.queries = {qkv + index * width, stride, false},
                 .keys = {qkv + queries, stride, true},
                 .mixed = batch->mixed + sequence * batch->length * queries + index * width,
                 .stride = queries};
    if (batch->cache) {
        head.keys.stride = attention_cache_width(network);
        head.keys.values = batch->cache + sequence * batch->longest * head.keys.stride;
    }
    head.keys.values += index / (network->heads / network->kv_heads) * width;
    head.values = (Operand){head.keys.values + network->kv_heads * width, head.keys.stride, false};
    return head;
}

static size_t first_seen(const Attention *attention, size_t position)
{
    size_t window = attention->shape->window;
    return window && position >= window ? position + 1 - window : 0;
}

static Operand from_row(Operand matrix, size_t row)
{
    matrix.values += row * matrix.stride;
    return matrix;
}

/* Some queries of a head, and the keys that any of them sees. */
typedef struct {
    size_t first, count;
    size_t start, seen;
    float *shares; /* count by seen */
    float *slopes; /* likewise, of the cap; NULL unless they are wanted */
} Tile;

static Tile tile_at(const Attention *attention, size_t first, float *shares, float *slopes)
{
    size_t count = MIN(TILE, attention->batch->length - first);
    size_t position = attention->batch->position + first, start = first_seen(attention, position);
    return (Tile){first, count, start, position + count - start, shares, slopes};
}

/* result = a row for each of the tile's queries, times one for each of its keys. */
static bool multiply_pairs(const Attention *attention, const Tile *tile, Operand by_query,
                           Operand by_key, float *result, GError **error)
{
    by_key.transposed = true;
    Matmul product = {.rows = tile->count,
                      .depth = attention->network->head_width,
                      .columns = tile->seen,
                      .left = from_row(by_query, tile->first),
                      .right = from_row(by_key, tile->start),
                      .result = result,
                      .stride = tile->seen};
    return matmul_here(&product, error);
}

/* Each query's row of the result is the keys' rows, summed with a weight for each pair. */
static bool gather_keys(const Attention *attention, const Tile *tile, const float *pairs,
                        Operand by_key, float *result, size_t stride, GError **error)
{
    by_key.transposed = false;
    Matmul product = {.rows = tile->count,
                      .depth = tile->seen,
                      .columns = attention->network->head_width,
                      .left = {pairs, tile->seen, false},
                      .right = from_row(by_key, tile->start),
                      .result = result + tile->first * stride,
                      .stride = stride};
    return matmul_here(&product, error);
}

static bool share_out(const Attention *attention, const Head *head, const Tile *tile,
                      GError **error)
{
    const RowKernels *kernels = row_kernels();
    float scale = attention->network->query_scale, cap = attention->network->attention_cap;
    size_t position = attention->batch->position + tile->first, seen = tile->seen;
    if (!multiply_pairs(attention, tile, head->queries, head->keys, tile->shares, error))
        return false;
    if (tile->slopes) {
        kernels->cap(tile->shares, tile->count * seen, cap / scale);
        kernels->cap_slopes(tile->shares, tile->count * seen, cap / scale, tile->slopes);
        cap = 0;
    }
    for (size_t i = 0; i < tile->count; i++) {
        float *row = tile->shares + i * seen;
        size_t low = first_seen(attention, position + i) - tile->start;
        size_t high = position + i + 1 - tile->start;
        kernels->softmax(row + low, high - low, scale, cap);
        memset(row, 0, low * sizeof *row);
        memset(row + high, 0, (seen - high) * sizeof *row);
    }
    return true;
}

/* For a sequence's single token, a matrix product's setting up would cost more than its work. All
 * heads go together, so that the cache is read in one sweep. */
static bool attend_once(void *context, size_t sequence, unsigned worker G_GNUC_UNUSED,
                        GError **error G_GNUC_UNUSED)
{
    const Attention *attention = context;
    const Network *network = attention->network;
    const RowKernels *kernels = row_kernels();
    size_t position = attention->batch->position, width = network->head_width,
           count = network->heads;
    size_t start = first_seen(attention, position), seen = position + 1 - start;
    g_autofree float *scores = g_new(float, count *seen);
    g_autofree Head *heads = g_new(Head, count);
    for (size_t h = 0; h < count; h++)
        heads[h] = head_of(attention, sequence, h);
    for (size_t i = 0; i < seen; i++)
        for (size_t h = 0; h < count; h++)
            scores[h * seen + i] = kernels->dot(heads[h].queries.values,
                                                from_row(heads[h].keys, start + i).values, width);
    for (size_t h = 0; h < count; h++) {
        kernels->softmax(scores + h * seen, seen, network->query_scale, network->attention_cap);
        memset(heads[h].mixed, 0, width * sizeof(float));
    }
    for (size_t i = 0; i < seen; i++)
        for (size_t h = 0; h < count; h++)
            kernels->add(heads[h].mixed, from_row(heads[h].values, start + i).values,
                         scores[h * seen + i], width);
    return true;
}

static bool attend_head(void *context, size_t task, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const Attention *attention = context;
    size_t heads = attention->network->heads, length = attention->batch->length;
    Head head = head_of(attention, task / heads, task % heads);
    g_autofree float *scores =
        g_new(float, MIN(TILE, length) * (attention->batch->position + length));
    for (size_t first = 0; first < length; first += TILE) {
        Tile tile = tile_at(attention, first, scores, NULL);
        if (!share_out(attention, &head, &tile, error) ||
            !gather_keys(attention, &tile, scores, head.values, head.mixed, head.stride, error))
            return false;
    }
    return true;
}

bool attention_apply(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error)
{
    const Network *network = block->network;
    Attention attention = {block, network,     &network->blocks[block->index],
                           batch, batch->kept, NULL};
    if (!runtime_each_row(runtime, batch->sequences * batch->length, prepare_token, &attention,
                          error))
        return false;
    return batch->length == 1
               ? runtime_spread(runtime, batch->sequences, attend_once, &attention, error)
               : runtime_spread(runtime, batch->sequences * network->heads, attend_head, &attention,
                                error);
}

/* The reverse of gather_keys, which adds to rows that are as far apart as those of `qkv`. */
static bool gather_queries(const Attention *attention, const Tile *tile, const float *pairs,
                           Operand by_query, float *sums, GError **error)
{
    size_t stride = attention_qkv_width(attention->network);
    Matmul product = {.rows = tile->seen,
                      .depth = tile->count,
                      .columns = attention->network->head_width,
                      .left = {pairs, tile->seen, true},
                      .right = from_row(by_query, tile->first),
                      .result = sums + tile->start * stride,
                      .stride = stride,
                      .accumulate = true};
    return matmul_here(&product, error);
}

static float *gradient_of(const Attention *attention, Operand part)
{
    return attention->gradient + (part.values - attention->batch->qkv);
}

/* The shares are computed again, since keeping them would take a square for each head. */
static bool tile_backward(const Attention *attention, const Head *head, const Tile *tile,
                          float *pairs, GError **error)
{
    Operand given = {head->mixed, head->stride, false};
    if (!share_out(attention, head, tile, error) ||
        !multiply_pairs(attention, tile, given, head->values, pairs, error))
        return false;
    for (size_t i = 0; i < tile->count; i++)
        row_kernels()->softmax_back(tile->shares + i * tile->seen, tile->seen,
                                    attention->network->query_scale, pairs + i * tile->seen);
    if (tile->slopes)
        row_kernels()->multiply(pairs, tile->slopes, tile->count * tile->seen, pairs);
    return gather_keys(attention, tile, pairs, head->keys, gradient_of(attention, head->queries),
                       head->queries.stride, error) &&
           gather_queries(attention, tile, pairs, head->queries, gradient_of(attention, head->keys),
                          error) &&
           gather_queries(attention, tile, tile->shares, given,
                          gradient_of(attention, head->values), error);
}

/* The heads that share keys go together, so that their sums have one order. */
static bool group_backward(void *context, size_t task, unsigned worker G_GNUC_UNUSED,
                           GError **error)
{
    const Attention *attention = context;
    const Network *network = attention->network;
    size_t length = attention->batch->length, size = MIN(TILE, length) * length;
    size_t sharing = network->heads / network->kv_heads;
    g_autofree float *room = runtime_floats(3 * size, error);
    if (!room)
        return false;
    for (size_t i = 0; i < sharing; i++) {
        Head head =
            head_of(attention, task / network->kv_heads, task % network->kv_heads * sharing + i);
        for (size_t first = 0; first < length; first += TILE) {
            Tile tile = tile_at(attention, first, room,
                                network->attention_cap > 0 ? room + 2 * size : NULL);
            if (!tile_backward(attention, &head, &tile, room + size, error))
                return false;
        }
    }
    return true;
}

static void clear_token(const void *context, size_t token)
{
    const Attention *attention = context;
    size_t width = attention_qkv_width(attention->network);
    memset(attention->gradient + token * width, 0, width * sizeof(float));
}

static void token_backward(const void *context, size_t token)
{
    const Attention *attention = context;
    const Network *network = attention->network;
    for (size_t i = 0; i < network->heads + network->kv_heads; i++) {
        size_t place = token * attention_qkv_width(network) + i * network->head_width;
        const Weights *norm = norm_of(attention, i);
        turn_head(attention, attention->gradient + place, token % attention->batch->length, -1);
        if (norm->tensor)
            weights_normalise_back(norm, network, attention->kept->qkv + place,
                                   attention->gradient + place);
    }
}

bool attention_backward(const Block *block, TokenBatch *batch, const Overwritten *kept,
                        float *gradient, const Runtime *runtime, GError **error)
{
    const Network *network = block->network;
    Attention attention = {block, network, &network->blocks[block->index], batch, kept, gradient};
    size_t tokens = batch->sequences * batch->length;
    return runtime_each_row(runtime, tokens, clear_token, &attention, error) &&
           runtime_spread(runtime, batch->sequences * network->kv_heads, group_backward, &attention,
                          error) &&
           runtime_each_row(runtime, tokens, token_backward, &attention, error);
}
