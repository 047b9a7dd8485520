/* Pooling, for each column of a pool with the members m:
 *
 *     w = softmax over m of (gate[m] + bias[m])        y = sum over m of w[m] x[m]
 *     dx[m] += w[m] dy                                 dgate[m] += w[m] (x[m] - y) dy
 *
 * The cache holds the inputs' latest rows, each at its position modulo their number. */
#include "nn/ops/compression.h"
#include "nn/ops/op.h"

enum { POOL_X, POOL_GATE };

static size_t span_of(const PoolOptions *options)
{
    return options->overlaps ? 2 * options->pool : options->pool;
}

static float *cached_row(const OpCall *call, size_t input, size_t sequence, size_t position)
{
    size_t span = span_of(call->node->options);
    g_assert(span > 0);
    return call->cache + sequence * call->node->cache.state +
           (input * span + position % span) * call->node->inputs[0]->width;
}

/* The pool that a row ends. Its members are the `count` tokens up to that row's. */
typedef struct {
    const OpCall *call;
    size_t row, count;
} Pool;

/* It has no members if the row ends no pool. */
static Pool pool_at(const OpCall *call, size_t row)
{
    const PoolOptions *options = call->node->options;
    size_t end = call->positions[row] + 1;
    return (Pool){call, row, end % options->pool == 0 ? MIN(end, span_of(options)) : 0};
}

/* The first column that the pool takes of the member so many tokens before its last. */
static size_t column_of(const Pool *pool, size_t back)
{
    const PoolOptions *options = pool->call->node->options;
    return options->overlaps && back < options->pool ? pool->call->node->width : 0;
}

static const float *member_of(const Pool *pool, size_t input, size_t back)
{
    const OpCall *call = pool->call;
    if (back > pool->row % call->length)
        return column_of(pool, back) +
               cached_row(call, input, pool->row / call->length, call->positions[pool->row] - back);
    return column_of(pool, back) + call->x[input] +
           (pool->row - back) * call->node->inputs[0]->width;
}

/* A new array [width, count]. */
static float *find_weights(const Pool *pool)
{
    const OpCall *call = pool->call;
    const PoolOptions *options = call->node->options;
    size_t width = call->node->width, count = pool->count;
    float *weights = g_new0(float, width *count);
    for (size_t back = 0; call->x[POOL_GATE] && back < count; back++) {
        size_t place = options->pool - 1 - back % options->pool;
        const float *gate = member_of(pool, POOL_GATE, back);
        const float *bias =
            call->weights->values + place * call->node->inputs[0]->width + column_of(pool, back);
        for (size_t i = 0; i < width; i++)
            weights[i * count + back] = gate[i] + bias[i];
    }
    for (size_t i = 0; count > 0 && i < width; i++)
        row_kernels()->softmax(weights + i * count, count, 1, 0);
    return weights;
}

static void sum_members(const Pool *pool, const float *weights, float *y)
{
    size_t width = pool->call->node->width;
    floats_zero(y, width);
    for (size_t back = 0; back < pool->count; back++) {
        const float *x = member_of(pool, POOL_X, back);
        for (size_t i = 0; i < width; i++)
            y[i] += weights[i * pool->count + back] * x[i];
    }
}

static void pool_row(const void *context, size_t row)
{
    const OpCall *call = context;
    Pool pool = pool_at(call, row);
    g_autofree float *weights = find_weights(&pool);
    sum_members(&pool, weights, call->y + row * call->node->width);
}

static bool pool_forward(const OpCall *call, GError **error)
{
    if (!runtime_each_row(call->runtime, call->rows, pool_row, call, error))
        return false;
    size_t width = call->node->inputs[0]->width;
    for (size_t input = POOL_X; call->cache && input <= POOL_GATE && call->x[input]; input++)
        for (size_t row = 0; row < call->rows; row++)
            floats_copy(cached_row(call, input, row / call->length, call->positions[row]),
                        call->x[input] + row * width, width);
    return true;
}

/* Pools that overlap take different columns of a member, so no two rows add to one gradient. */
static void pool_row_back(const void *context, size_t row)
{
    const OpCall *call = context;
    Pool pool = pool_at(call, row);
    size_t width = call->node->width;
    g_autofree float *weights = find_weights(&pool);
    g_autofree float *y = g_new(float, width);
    sum_members(&pool, weights, y);
    for (size_t back = 0; back < pool.count; back++) {
        size_t at = (size_t)(member_of(&pool, POOL_X, back) - call->x[POOL_X]);
        for (size_t i = 0; i < width; i++) {
            float share = weights[i * pool.count + back] * call->dy[row * width + i];
            call->dx[POOL_X][at + i] += share;
            if (call->x[POOL_GATE])
                call->dx[POOL_GATE][at + i] += share * (call->x[POOL_X][at + i] - y[i]);
        }
    }
}

static bool pool_backward(const OpCall *call, GError **error)
{
    return runtime_each_row(call->runtime, call->rows, pool_row_back, call, error);
}

Node *op_pool(Graph *graph, Node *x, Node *gate, const char *bias, PoolOptions options)
{
    static const Op op = {
        .forward = pool_forward, .backward = pool_backward, .backward_reads_x = true};
    Node node = {&op, .inputs = {x, gate}, options.overlaps ? x->width / 2 : x->width,
                 .cache.state = (gate ? 2 : 1) * span_of(&options) * x->width};
    if (gate)
        node.parameter.weight = graph_claim(graph, bias, (Shape){2, {options.pool, x->width}});
    return graph_add(graph, node, &options, sizeof options);
}
