#include "nn/delta_net.h"

#include "nn/kernels/delta_kernels.h"
#include "nn/kernels/row_kernels.h"

#include <math.h>
#include <string.h>

/* Under the root of a query's or key's squared length, whatever the model's norms add. */
#define LENGTH_EPSILON 1e-6F

typedef struct {
    const Block *block;
    TokenBatch *batch;
    float *gradient; /* of the batch's `qkv`, on the way back */
} DeltaNet;

/* A head's width of channels on their way through the convolution, with a row for each token. */
typedef struct {
    size_t first;
    float *summed, *activated;
} Channels;

/* The heads of one sequence that share queries and keys. They go together, so that the sums of
 * their gradients have one order. */
typedef struct {
    const Block *block;
    const BlockShape *shape;
    size_t key_head, tokens, position, width, stride;
    const float *qkv;
    float *mixed, *qkv_gradient;
    float *cache; /* or NULL */

    float *memory; /* holds all of the rest */
    Channels queries, keys, values;
    DeltaRows rows, gradients;
    float *taps; /* the convolution's weights for some channels, by distance */
    float *state, *spare, *room;
} Group;

static float *take(float **next, size_t count)
{
    *next += count;
    return *next - count;
}

static DeltaRows take_rows(float **next, size_t tokens, size_t width)
{
    float *rows = take(next, tokens * (4 * width + 2));
    size_t size = tokens * width;
    return (DeltaRows){rows,
                       rows + size,
                       rows + 2 * size,
                       .outputs = rows + 3 * size,
                       .decays = rows + 4 * size,
                       .blends = rows + 4 * size + tokens};
}

static bool group_start(Group *group, const DeltaNet *net, size_t task, GError **error)
{
    const BlockShape *shape = block_shape(net->block);
    const TokenBatch *batch = net->batch;
    size_t sequence = task / shape->kv_heads, tokens = batch->length, width = shape->head_width;
    size_t stride = delta_net_qkv_width(shape), size = tokens * width;
    *group = (Group){
        net->block,
        shape,
        task % shape->kv_heads,
        tokens,
        batch->position,
        width,
        stride,
        .qkv = batch->qkv + sequence * tokens * stride,
        .mixed = batch->mixed + sequence * size * shape->heads,
        .qkv_gradient = net->gradient ? net->gradient + sequence * tokens * stride : NULL,
        .cache = batch->cache ? batch->cache + sequence * delta_net_cache_floats(shape) : NULL};
    size_t state = group->cache ? 0 : width * width;
    size_t room = net->gradient ? (tokens + 2) * width * DELTA_MOST_LANES : 0;
    float *next = group->memory = runtime_floats(
        13 * size + 4 * tokens + (shape->convolution + 1) * width + state + room, error);
    if (!next)
        return false;
    group->rows = take_rows(&next, tokens, width);
    group->gradients = take_rows(&next, tokens, width);
    float *channels = take(&next, 5 * size);
    group->queries = (Channels){group->key_head * width, channels, channels + size};
    group->keys = (Channels){(shape->kv_heads + group->key_head) * width, channels + 2 * size,
                             channels + 3 * size};
    group->values = (Channels){0, channels + 4 * size, group->rows.values};
    group->taps = take(&next, shape->convolution * width);
    group->spare = take(&next, width);
    group->state = take(&next, state);
    group->room = next;
    return true;
}

static void group_clear(Group *group)
{
    g_free(group->memory);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Group, group_clear)

static size_t head_in(const Group *group, size_t member)
{
    const BlockShape *shape = group->shape;
    return group->block->network->export->heads_grouped
               ? group->key_head * (shape->heads / shape->kv_heads) + member
               : member * shape->kv_heads + group->key_head;
}

static void load_taps(const Group *group, const Channels *channels)
{
    size_t count = group->shape->convolution;
    const float *weights = group->block->modules[MODULE_CONVOLUTION].values;
    for (size_t distance = 0; distance < count; distance++)
        for (size_t i = 0; i < group->width; i++)
            group->taps[distance * group->width + i] =
                weights[(channels->first + i + 1) * count - 1 - distance];
}

/* The cache has a ring of the last positions' inputs. */
static float *remembered(const Group *group, size_t position)
{
    const BlockShape *shape = group->shape;
    return group->cache + shape->heads * group->width * group->width +
           position % shape->convolution * delta_net_channels(shape);
}

static void add_products(const Group *group, float *sums, const float *row, size_t distance)
{
    row_kernels()->multiply(row, group->taps + distance * group->width, group->width, group->spare);
    row_kernels()->add(sums, group->spare, 1, group->width);
}

static void convolve(const Group *group, const Channels *channels)
{
    size_t width = group->width, size = group->tokens * width;
    load_taps(group, channels);
    memset(channels->summed, 0, size * sizeof(float));
    for (size_t token = 0; token < group->tokens; token++) {
        size_t position = group->position + token;
        if (group->cache)
            memcpy(remembered(group, position) + channels->first,
                   group->qkv + token * group->stride + channels->first, width * sizeof(float));
        for (size_t back = 0; back < MIN(group->shape->convolution, position + 1); back++) {
            const float *row = group->cache ? remembered(group, position - back)
                                            : group->qkv + (token - back) * group->stride;
            add_products(group, channels->summed + token * width, row + channels->first, back);
        }
    }
    memcpy(channels->activated, channels->summed, size * sizeof(float));
    row_kernels()->activate(channels->activated, NULL, size, false);
}

/* `gradient` is that of the activated channels, and is used up. */
static void convolve_back(const Group *group, const Channels *channels, float *gradient)
{
    size_t width = group->width;
    load_taps(group, channels);
    row_kernels()->activate_back(channels->summed, NULL, group->tokens * width, false, gradient);
    for (size_t token = 0; token < group->tokens; token++) {
        float *sums = group->qkv_gradient + token * group->stride + channels->first;
        memset(sums, 0, width * sizeof *sums);
        for (size_t on = 0; on < MIN(group->shape->convolution, group->tokens - token); on++)
            add_products(group, sums, gradient + (token + on) * width, on);
    }
}

/* What takes a row from a root mean square of 1 to its length: 1 for a key, and for a query the
 * inverse root of the width. */
static float length_factor(const Group *group, const Channels *channels)
{
    float width = (float)group->width;
    return channels == &group->queries ? 1 / width : 1 / sqrtf(width);
}

static void find_directions(const Group *group, const Channels *channels, float *directions)
{
    size_t width = group->width;
    convolve(group, channels);
    for (size_t at = 0; at < group->tokens * width; at += width)
        row_kernels()->normalise(channels->activated + at, NULL, width, false,
                                 LENGTH_EPSILON / (float)width, directions + at);
    row_kernels()->scale(directions, group->tokens * width, length_factor(group, channels));
}

static void directions_back(const Group *group, const Channels *channels, float *gradient)
{
    size_t width = group->width;
    row_kernels()->scale(gradient, group->tokens * width, length_factor(group, channels));
    for (size_t at = 0; at < group->tokens * width; at += width)
        row_kernels()->normalise_back(channels->activated + at, NULL, width, false,
                                      LENGTH_EPSILON / (float)width, gradient + at);
    convolve_back(group, channels, gradient);
}

/* Where a head's parts lie in the first token's row of `qkv`. */
typedef struct {
    size_t gate, decay, blend;
} Places;

static Places places_of(const Group *group, size_t head)
{
    size_t gates = delta_net_channels(group->shape), heads = group->shape->heads;
    size_t decay = gates + heads * group->width + head;
    return (Places){gates + head * group->width, decay, decay + heads};
}

static float head_value(const Group *group, ModuleKind kind, size_t head)
{
    return group->block->modules[kind].values[head];
}

/* Leaves the head's outputs, before their norm. */
static void run_head(Group *group, size_t head)
{
    const float least_exponent = -25;
    size_t width = group->width;
    Places places = places_of(group, head);
    group->values.first = (2 * group->shape->kv_heads + head) * width;
    convolve(group, &group->values);
    for (size_t token = 0; token < group->tokens; token++) {
        const float *row = group->qkv + token * group->stride;
        float pace = row[places.decay] + head_value(group, MODULE_DECAY_BIAS, head);
        float softplus = fmaxf(pace, 0) + log1pf(expf(-fabsf(pace)));
        float exponent = head_value(group, MODULE_DECAY_RATE, head) * softplus;
        group->rows.decays[token] = exponent < least_exponent ? 0 : expf(exponent);
        group->rows.blends[token] = logistic(row[places.blend]);
    }
    float *state = group->cache ? group->cache + head * width * width : group->state;
    if (group->position == 0)
        memset(state, 0, width * width * sizeof *state);
    delta_kernels()->run(&group->rows, group->tokens, width, state);
}

static float *mixed_row(const Group *group, size_t head, size_t token)
{
    return group->mixed + (token * group->shape->heads + head) * group->width;
}

static void gate_head(const Group *group, size_t head)
{
    const Block *block = group->block;
    size_t width = group->width, gate = places_of(group, head).gate;
    for (size_t token = 0; token < group->tokens; token++) {
        float *mixed = mixed_row(group, head, token);
        weights_normalise(&block->modules[MODULE_STATE_NORM], block->network,
                          group->rows.outputs + token * width, group->spare);
        memcpy(mixed, group->qkv + token * group->stride + gate, width * sizeof *mixed);
        row_kernels()->activate(mixed, group->spare, width, false);
    }
}

static void gate_back(const Group *group, size_t head)
{
    const Block *block = group->block;
    const Weights *norm = &block->modules[MODULE_STATE_NORM];
    size_t width = group->width, gate = places_of(group, head).gate;
    for (size_t token = 0; token < group->tokens; token++) {
        size_t place = token * group->stride + gate;
        const float *output = group->rows.outputs + token * width;
        float *of_output = group->gradients.outputs + token * width;
        weights_normalise(norm, block->network, output, of_output);
        memcpy(group->qkv_gradient + place, mixed_row(group, head, token), width * sizeof(float));
        row_kernels()->activate_back(group->qkv + place, of_output, width, false,
                                     group->qkv_gradient + place);
        weights_normalise_back(norm, block->network, output, of_output);
    }
}

static void head_back(const Group *group, size_t head)
{
    const DeltaRows *gradients = &group->gradients;
    Places places = places_of(group, head);
    gate_back(group, head);
    memset(gradients->decays, 0, group->tokens * sizeof(float));
    memset(gradients->blends, 0, group->tokens * sizeof(float));
    delta_kernels()->run_back(&group->rows, group->tokens, group->width, gradients, group->room);
    convolve_back(group, &group->values, gradients->values);
    for (size_t token = 0; token < group->tokens; token++) {
        size_t row = token * group->stride;
        float pace = group->qkv[row + places.decay] + head_value(group, MODULE_DECAY_BIAS, head);
        float blend = group->rows.blends[token];
        group->qkv_gradient[row + places.decay] =
            gradients->decays[token] * head_value(group, MODULE_DECAY_RATE, head) * logistic(pace);
        group->qkv_gradient[row + places.blend] = gradients->blends[token] * blend * (1 - blend);
    }
}

/* The way back goes forward first, which costs less than keeping every head's rows. */
static bool run_group(void *context, size_t task, unsigned worker G_GNUC_UNUSED, GError **error)
{
    g_auto(Group) group = {0};
    if (!group_start(&group, context, task, error))
        return false;
    find_directions(&group, &group.queries, group.rows.queries);
    find_directions(&group, &group.keys, group.rows.keys);
    for (size_t member = 0; member < group.shape->heads / group.shape->kv_heads; member++) {
        size_t head = head_in(&group, member);
        run_head(&group, head);
        (group.qkv_gradient ? head_back : gate_head)(&group, head);
    }
    if (group.qkv_gradient) {
        directions_back(&group, &group.queries, group.gradients.queries);
        directions_back(&group, &group.keys, group.gradients.keys);
    }
    return true;
}

static bool run_groups(DeltaNet net, const Runtime *runtime, GError **error)
{
    return runtime_spread(runtime, net.batch->sequences * block_shape(net.block)->kv_heads,
                          run_group, &net, error);
}

bool delta_net_apply(const Block *block, TokenBatch *batch, const Runtime *runtime, GError **error)
{
    return run_groups((DeltaNet){block, batch, NULL}, runtime, error);
}

bool delta_net_backward(const Block *block, TokenBatch *batch, float *gradient,
                        const Runtime *runtime, GError **error)
{
    return run_groups((DeltaNet){block, batch, gradient}, runtime, error);
}
