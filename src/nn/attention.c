#include "nn/attention.h"

#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

#include <string.h>

/* Queries scored together. The fewer, the less is computed only to be masked. */
enum { TILE = 64 };

typedef struct {
    const Block *block;
    const Network *network;
    const BlockShape *shape;
    TokenBatch *batch;
    const Overwritten *kept;
    size_t stride;        /* of the batch's `qkv` */
    size_t query_spacing; /* from one head's queries to the next's */
    size_t first_key;     /* in a row of `qkv` */
    size_t carried_stride;
    float *gradient, *of_carried; /* on the way back: of the batch's `qkv`, and its carried keys */
} Attention;

static Attention attention_of(const Block *block, TokenBatch *batch, const Overwritten *kept)
{
    const Network *network = block->network;
    const BlockShape *shape = block_shape(block);
    size_t spacing = (network->gated_queries ? 2 : 1) * shape->head_width;
    return (Attention){block,
                       network,
                       shape,
                       batch,
                       kept,
                       attention_qkv_width(network, shape),
                       spacing,
                       shape->heads * spacing,
                       .carried_stride = carried_keys_width(network)};
}

/* One head of one sequence. Keys and values start at position 0; the rest at the batch's. */
typedef struct {
    Operand queries, keys, values;
    float *mixed;
    size_t stride; /* of `mixed` */
} Head;

/* One head's part of a token's queries, keys or values. */
typedef struct {
    size_t place; /* in the row */
    bool normed, turned;
    const Weights *norm; /* NULL for one without gains */
} HeadPart;

/* Those that are changed before they are used. */
static size_t part_count(const Attention *attention)
{
    const BlockShape *shape = attention->shape;
    return shape->heads +
           (shape->borrows ? 0 : shape->kv_heads * (attention->network->normed_values ? 2 : 1));
}

static HeadPart part_at(const Attention *attention, size_t index)
{
    const BlockShape *shape = attention->shape;
    bool is_query = index < shape->heads;
    size_t place = is_query ? index * attention->query_spacing
                            : attention->first_key + (index - shape->heads) * shape->head_width;
    if (index >= shape->heads + shape->kv_heads)
        return (HeadPart){place, .normed = true};
    const Weights *norm =
        &attention->block->modules[is_query ? MODULE_QUERY_NORM : MODULE_KEY_NORM];
    return (HeadPart){place, norm->tensor != NULL, true, norm};
}

static bool keys_are_values(const Attention *attention)
{
    const Weights *modules = attention->block->modules;
    return modules[MODULE_KEY].tensor && !modules[MODULE_VALUE].tensor;
}

static void turn_head(const Attention *attention, float *head, size_t position, float sense)
{
    const Rotary *rotary = attention->network->blocks[attention->block->index].rotary;
    const TokenBatch *batch = attention->batch;
    const float *turns = rotary == &attention->network->rotary ? batch->turns : batch->window_turns;
    if (rotary)
        row_kernels()->turn(head, turns + position * 2 * rotary->dimensions, rotary->dimensions,
                            rotary->neighbours, sense);
}

static void prepare_part(const Attention *attention, HeadPart part, size_t token, size_t position)
{
    size_t place = token * attention->stride + part.place, width = attention->shape->head_width;
    float *head = attention->batch->qkv + place;
    if (part.normed && attention->kept)
        memcpy(attention->kept->qkv + place, head, width * sizeof *head);
    if (part.normed && part.norm)
        weights_normalise(part.norm, attention->network, head, head);
    else if (part.normed)
        row_kernels()->normalise(head, NULL, width, false, attention->network->epsilon, head);
    if (part.turned)
        turn_head(attention, head, position, 1);
}

static void prepare_token(const void *context, size_t token)
{
    const Attention *attention = context;
    const TokenBatch *batch = attention->batch;
    size_t position = batch->position + token % batch->length;
    size_t width = attention_cache_width(attention->shape);
    float *keys = batch->qkv + token * attention->stride + attention->first_key;
    if (keys_are_values(attention))
        memcpy(keys + width / 2, keys, width / 2 * sizeof *keys);
    for (size_t i = 0; i < part_count(attention); i++)
        prepare_part(attention, part_at(attention, i), token, position);
    if (batch->cache && !attention->shape->borrows)
        memcpy(batch->cache + (token / batch->length * batch->longest + position) * width, keys,
               width * sizeof *keys);
    if (attention->shape->lends)
        memcpy(batch->carried.keys + token * attention->carried_stride, keys, width * sizeof *keys);
}

static Operand keys_of(const Attention *attention, size_t sequence)
{
    const TokenBatch *batch = attention->batch;
    size_t first = sequence * batch->length, cached = attention_cache_width(attention->shape);
    if (batch->cache)
        return (Operand){batch->cache + sequence * batch->longest * cached, cached, true};
    if (attention->shape->borrows)
        return (Operand){batch->carried.keys + first * attention->carried_stride,
                         attention->carried_stride, true};
    return (Operand){batch->qkv + first * attention->stride + attention->first_key,
                     attention->stride, true};
}

static Head head_of(const Attention *attention, size_t sequence, size_t index)
{
    const BlockShape *shape = attention->shape;
    const TokenBatch *batch = attention->batch;
    size_t width = shape->head_width, first = sequence * batch->length;
    Head head = {
        .queries = {batch->qkv + first * attention->stride + index * attention->query_spacing,
                    attention->stride, false},
        .keys = keys_of(attention, sequence),
        .mixed = batch->mixed + (first * shape->heads + index) * width,
        .stride = shape->heads * width};
    head.keys.values += index / (shape->heads / shape->kv_heads) * width;
    head.values = (Operand){head.keys.values + shape->kv_heads * width, head.keys.stride, false};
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
                      .depth = attention->shape->head_width,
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
                      .columns = attention->shape->head_width,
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
    size_t position = attention->batch->position, width = attention->shape->head_width,
           count = attention->shape->heads;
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
    size_t heads = attention->shape->heads, length = attention->batch->length;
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

/* Where a head's gates lie in a row of `qkv`. */
static size_t gate_place(const Attention *attention, size_t head)
{
    return head * attention->query_spacing + attention->shape->head_width;
}

static void gate_token(const void *context, size_t token)
{
    const Attention *attention = context;
    size_t heads = attention->shape->heads, width = attention->shape->head_width;
    float *mixed = attention->batch->mixed + token * heads * width;
    for (size_t head = 0; head < heads; head++) {
        const float *gate =
            attention->batch->qkv + token * attention->stride + gate_place(attention, head);
        for (size_t i = 0; i < width; i++)
            mixed[head * width + i] *= logistic(gate[i]);
    }
    if (attention->kept)
        memcpy(attention->kept->mixed + token * heads * width, mixed,
               heads * width * sizeof *mixed);
}

bool attention_apply(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error)
{
    Attention attention = attention_of(block, batch, batch->kept);
    size_t tokens = batch->sequences * batch->length;
    return runtime_each_row(runtime, tokens, prepare_token, &attention, error) &&
           (batch->length == 1
                ? runtime_spread(runtime, batch->sequences, attend_once, &attention, error)
                : runtime_spread(runtime, batch->sequences * attention.shape->heads, attend_head,
                                 &attention, error)) &&
           (!block->network->gated_queries ||
            runtime_each_row(runtime, tokens, gate_token, &attention, error));
}

/* The reverse of gather_keys, which adds to the gradient of some keys or values. */
static bool gather_queries(const Attention *attention, const Tile *tile, const float *pairs,
                           Operand by_query, Operand by_key, GError **error)
{
    const TokenBatch *batch = attention->batch;
    float *sums = attention->shape->borrows
                      ? attention->of_carried + (by_key.values - batch->carried.keys)
                      : attention->gradient + (by_key.values - batch->qkv);
    size_t stride = by_key.stride;
    Matmul product = {.rows = tile->seen,
                      .depth = tile->count,
                      .columns = attention->shape->head_width,
                      .left = {pairs, tile->seen, true},
                      .right = from_row(by_query, tile->first),
                      .result = sums + tile->start * stride,
                      .stride = stride,
                      .accumulate = true};
    return matmul_here(&product, error);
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
    float *of_queries = attention->gradient + (head->queries.values - attention->batch->qkv);
    return gather_keys(attention, tile, pairs, head->keys, of_queries, head->queries.stride,
                       error) &&
           gather_queries(attention, tile, pairs, head->queries, head->keys, error) &&
           gather_queries(attention, tile, tile->shares, given, head->values, error);
}

/* The heads that share keys go together, so that their sums have one order. */
static bool group_backward(void *context, size_t task, unsigned worker G_GNUC_UNUSED,
                           GError **error)
{
    const Attention *attention = context;
    const Network *network = attention->network;
    size_t length = attention->batch->length, size = MIN(TILE, length) * length;
    size_t sharing = attention->shape->heads / attention->shape->kv_heads;
    g_autofree float *room = runtime_floats(3 * size, error);
    if (!room)
        return false;
    for (size_t i = 0; i < sharing; i++) {
        Head head = head_of(attention, task / attention->shape->kv_heads,
                            task % attention->shape->kv_heads * sharing + i);
        for (size_t first = 0; first < length; first += TILE) {
            Tile tile = tile_at(attention, first, room,
                                network->attention_cap > 0 ? room + 2 * size : NULL);
            if (!tile_backward(attention, &head, &tile, room + size, error))
                return false;
        }
    }
    return true;
}

static void gate_backward(const Attention *attention, size_t token)
{
    size_t heads = attention->shape->heads, width = attention->shape->head_width;
    for (size_t head = 0; head < heads; head++) {
        size_t gate = token * attention->stride + gate_place(attention, head);
        size_t place = (token * heads + head) * width;
        float *given = attention->batch->mixed + place;
        for (size_t i = 0; i < width; i++) {
            float open = logistic(attention->batch->qkv[gate + i]);
            attention->gradient[gate + i] =
                given[i] * attention->kept->mixed[place + i] * (1 - open);
            given[i] *= open;
        }
    }
}

static void start_token(const void *context, size_t token)
{
    const Attention *attention = context;
    float *gradient = attention->gradient + token * attention->stride;
    memset(gradient, 0, attention->stride * sizeof *gradient);
    if (attention->shape->lends)
        memcpy(gradient + attention->first_key,
               attention->of_carried + token * attention->carried_stride,
               attention_cache_width(attention->shape) * sizeof *gradient);
    if (attention->network->gated_queries)
        gate_backward(attention, token);
}

static void token_backward(const void *context, size_t token)
{
    const Attention *attention = context;
    const Network *network = attention->network;
    const float *before = attention->kept->qkv + token * attention->stride;
    float *gradient = attention->gradient + token * attention->stride;
    for (size_t i = 0; i < part_count(attention); i++) {
        HeadPart part = part_at(attention, i);
        if (part.turned)
            turn_head(attention, gradient + part.place, token % attention->batch->length, -1);
        if (part.normed)
            row_kernels()->normalise_back(before + part.place, part.norm ? part.norm->values : NULL,
                                          attention->shape->head_width, network->centred,
                                          network->epsilon, gradient + part.place);
    }
    size_t keys = attention_cache_width(attention->shape) / 2;
    if (keys_are_values(attention))
        row_kernels()->add(gradient + attention->first_key, gradient + attention->first_key + keys,
                           1, keys);
}

bool attention_backward(const Block *block, TokenBatch *batch, const Overwritten *kept,
                        float *gradient, float *of_carried, const Runtime *runtime, GError **error)
{
    Attention attention = attention_of(block, batch, kept);
    attention.gradient = gradient;
    attention.of_carried = of_carried;
    size_t tokens = batch->sequences * batch->length;
    return runtime_each_row(runtime, tokens, start_token, &attention, error) &&
           runtime_spread(runtime, batch->sequences * attention.shape->kv_heads, group_backward,
                          &attention, error) &&
           runtime_each_row(runtime, tokens, token_backward, &attention, error);
}
