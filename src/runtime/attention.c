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
} Attention;

/* One head of one sequence. Keys and values start at position 0; the rest at the batch's. */
typedef struct {
    Operand queries, keys, values;
    float *mixed;
    size_t stride; /* of `mixed` */
} Head;

static void prepare_token(const void *context, size_t token)
{
    const Attention *attention = context;
    const Network *network = attention->network;
    const TokenBatch *batch = attention->batch;
    const Rotary *rotary = attention->shape->rotary;
    const float *turns = rotary == &network->rotary ? batch->turns : batch->window_turns;
    size_t position = batch->position + token % batch->length;
    float *qkv = batch->qkv + token * attention_qkv_width(network);
    for (size_t i = 0; i < network->heads + network->kv_heads; i++) {
        float *head = qkv + i * network->head_width;
        const Weights *norm =
            &attention->block->modules[i < network->heads ? MODULE_QUERY_NORM : MODULE_KEY_NORM];
        if (norm->tensor)
            weights_normalise(norm, network, head, head);
        if (rotary)
            row_kernels()->turn(head, turns + position * 2 * rotary->dimensions, rotary->dimensions,
                                rotary->neighbours);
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

static bool attend_tile(const Attention *attention, const Head *head, size_t first, size_t count,
                        float *scores, GError **error)
{
    const Network *network = attention->network;
    size_t position = attention->batch->position + first;
    size_t start = first_seen(attention, position), seen = position + count - start;
    Matmul scoring = {.rows = count,
                      .depth = network->head_width,
                      .columns = seen,
                      .left = from_row(head->queries, first),
                      .right = from_row(head->keys, start),
                      .result = scores,
                      .stride = seen};
    if (!matmul_here(&scoring, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        float *row = scores + i * seen;
        size_t low = first_seen(attention, position + i) - start, high = position + i + 1 - start;
        row_kernels()->softmax(row + low, high - low, network->query_scale, network->attention_cap);
        memset(row, 0, low * sizeof *row);
        memset(row + high, 0, (seen - high) * sizeof *row);
    }
    Matmul mixing = {.rows = count,
                     .depth = seen,
                     .columns = network->head_width,
                     .left = {scores, seen, false},
                     .right = from_row(head->values, start),
                     .result = head->mixed + first * head->stride,
                     .stride = head->stride};
    return matmul_here(&mixing, error);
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
    for (size_t first = 0; first < length; first += TILE)
        if (!attend_tile(attention, &head, first, MIN(TILE, length - first), scores, error))
            return false;
    return true;
}

bool attention_apply(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error)
{
    const Network *network = block->network;
    Attention attention = {block, network, &network->blocks[block->index], batch};
    if (!runtime_each_row(runtime, batch->sequences * batch->length, prepare_token, &attention,
                          error))
        return false;
    return batch->length == 1
               ? runtime_spread(runtime, batch->sequences, attend_once, &attention, error)
               : runtime_spread(runtime, batch->sequences * network->heads, attend_head, &attention,
                                error);
}
