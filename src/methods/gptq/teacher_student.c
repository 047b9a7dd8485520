#include "methods/gptq/teacher_student.h"

#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

#include <math.h>
#include <string.h>

void moments_clear(Moments *moments)
{
    covariance_clear(&moments->covariance);
    g_free(moments->cross);
    *moments = (Moments){0};
}

bool moments_pulls(const Moments *moments, const float *weights, size_t rows, float *pulls,
                   const Runtime *runtime, GError **error)
{
    size_t columns = moments->covariance.columns;
    /* The difference below is a small part of either term. */
    Runtime exact = *runtime;
    exact.float32 = true;
    Matmul product = {
        .rows = columns,
        .depth = columns,
        .columns = rows,
        .left = {moments->outputs ? moments->covariance.sums : moments->cross, columns, false},
        .right = {weights, columns, true},
        .result = pulls,
        .stride = rows};
    if (!matmul(&exact, &product, error))
        return false;
    for (size_t i = 0; i < columns * moments->outputs; i++)
        pulls[i] = moments->cross[i] - pulls[i];
    return true;
}

static bool start_twin(Twin *twin, const Network *network, const Calibration *calibration,
                       const View *embedding, GError **error)
{
    const Runtime *runtime = &calibration->runtime;
    ExportTensor tensor = *network->embedding.weight;
    Network embedded = *network;
    tensor.view = embedding;
    embedded.embedding.weight = &tensor;
    return (twin->streams = forward_embed(&embedded, calibration->sequences, runtime, error)) &&
           (twin->batch = forward_batch(network, twin->streams, runtime, error));
}

static Streams **inputs_at(Twins *twins, Tap tap)
{
    return &twins->inputs[tap_stage(tap)];
}

bool twins_start(Twins *twins, const Calibration *calibration, const View *embedding,
                 size_t counted, GError **error)
{
    const Network *network = calibration->network;
    *twins = (Twins){network, &calibration->runtime, .counted = counted};
    return start_twin(&twins->original, network, calibration, network->embedding.weight->view,
                      error) &&
           start_twin(&twins->rounded, network, calibration, embedding, error);
}

static void clear_twin(Twin *twin)
{
    block_clear(&twin->block);
    streams_free(twin->streams);
    batch_free(twin->batch);
}

void twins_clear(Twins *twins)
{
    clear_twin(&twins->original);
    clear_twin(&twins->rounded);
    for (size_t i = 0; i < STAGES_IN_BLOCK; i++)
        streams_free(twins->inputs[i]);
    *twins = (Twins){0};
}

static bool fit_inputs(Twins *twins, size_t block, Tap tap, GError **error)
{
    Streams **inputs = inputs_at(twins, tap);
    const Streams *like = twins->original.streams;
    size_t columns = tap_columns(twins->network, block, tap);
    if (columns == 0 || (*inputs && (*inputs)->width == columns))
        return true;
    streams_free(*inputs);
    return (*inputs = streams_new(like->count, like->length, columns, twins->runtime, error));
}

bool twins_read_block(Twins *twins, size_t index, GError **error)
{
    for (Tap tap = TAP_QKV; tap < TAP_OUTPUT; tap++)
        if (tap_ends_stage(tap) && !fit_inputs(twins, index, tap, error))
            return false;
    return block_read(&twins->original.block, twins->network, index, twins->runtime, error) &&
           block_read(&twins->rounded.block, twins->network, index, twins->runtime, error);
}

/* One batch on its way into the moments. */
typedef struct {
    Twins *twins;
    Tap tap;
    Moments *moments;
    const float *token_weights;
    Weights output_norm;
    size_t first, count; /* the batch's sequences */
} Gathering;

static bool take_batch(const Gathering *gathering, const Twin *twin, GError **error)
{
    twin->batch->sequences = gathering->count;
    return batch_read(twin->batch, twin->streams, twin->block.index, gathering->first, error);
}

static bool reach_tap(const Gathering *gathering, const Twin *twin, GError **error)
{
    const Runtime *runtime = gathering->twins->runtime;
    TokenBatch *batch = twin->batch;
    Tap tap = gathering->tap;
    if (!take_batch(gathering, twin, error))
        return false;
    if (tap == TAP_OUTPUT)
        return weights_normalise_rows(&gathering->output_norm, batch->network, batch->residual,
                                      batch->sequences * batch->length, batch->normed, runtime,
                                      error);
    return (!tap_ends_stage(tap) || block_reach(&twin->block, batch, tap - 1, runtime, error)) &&
           block_reach(&twin->block, batch, tap, runtime, error);
}

static bool move_on(const Gathering *gathering, const Twin *twin, GError **error)
{
    return block_end_stage(&twin->block, twin->batch, gathering->tap, gathering->twins->runtime,
                           error) &&
           batch_write(twin->batch, twin->streams, twin->block.index, gathering->first, error);
}

/* What the original has that the rounded model should come to. */
static float *wanted_rows(const Gathering *gathering, size_t *width)
{
    const TokenBatch *batch = gathering->twins->original.batch;
    const Moments *moments = gathering->moments;
    *width = moments->outputs ? moments->outputs : moments->covariance.columns;
    return moments->outputs ? batch->residual : batch_inputs(batch, gathering->tap);
}

/* The root of a token's weight. A few tokens have a huge residual, which the next norm divides by,
 * so their errors count less. A measured weight is too noisy to stand alone, and is met half way.
 */
static float token_factor(const Gathering *gathering, size_t token)
{
    const TokenBatch *batch = gathering->twins->original.batch;
    size_t width = batch->network->width;
    const float *residual = batch->residual + token * width;
    float weight = 1;
    if (tap_ends_stage(gathering->tap))
        weight /=
            row_kernels()->dot(residual, residual, width) / (float)width + batch->network->epsilon;
    if (gathering->token_weights)
        weight = sqrtf(weight * gathering->token_weights[gathering->first * batch->length + token]);
    return sqrtf(weight);
}

/* Turns the original's row into a difference, and weighs both. */
static void weigh_token(const void *context, size_t token)
{
    const Gathering *gathering = context;
    const Twin *rounded = &gathering->twins->rounded;
    size_t width, columns = gathering->moments->covariance.columns;
    float factor = token_factor(gathering, token);
    float *inputs = batch_inputs(rounded->batch, gathering->tap) + token * columns;
    float *wanted = wanted_rows(gathering, &width);
    wanted += token * width;
    if (gathering->moments->outputs) {
        const float *bias = rounded->block.modules[stage_matrix(gathering->tap)].bias;
        row_kernels()->add(wanted, rounded->batch->residual + token * width, -1, width);
        row_kernels()->scale(wanted, width, 1 / gathering->twins->network->residual_scale);
        if (bias)
            row_kernels()->add(wanted, bias, -1, width);
    } else {
        row_kernels()->add(wanted, inputs, -1, width);
    }
    row_kernels()->scale(wanted, width, factor);
    row_kernels()->scale(inputs, columns, factor);
}

/* A sequence at a time, so that the size of a batch changes nothing. */
static bool add_batch(const Gathering *gathering, GError **error)
{
    const Twins *twins = gathering->twins;
    const TokenBatch *batch = twins->rounded.batch;
    Moments *moments = gathering->moments;
    size_t width, columns = moments->covariance.columns, length = batch->length;
    size_t counted = MIN(gathering->count, twins->counted - MIN(twins->counted, gathering->first));
    const float *wanted = wanted_rows(gathering, &width);
    Inputs inputs = {NULL, gathering->tap, batch_inputs(batch, gathering->tap), counted * length,
                     columns};
    if (!runtime_each_row(twins->runtime, inputs.tokens, weigh_token, gathering, error))
        return false;
    for (size_t token = 0; token < inputs.tokens; token += length) {
        Matmul product = {.rows = columns,
                          .depth = length,
                          .columns = width,
                          .left = {inputs.values + token * columns, columns, true},
                          .right = {wanted + token * width, width, false},
                          .result = moments->cross,
                          .stride = width,
                          .accumulate = true};
        if (!matmul(twins->runtime, &product, error))
            return false;
    }
    moments->tokens += inputs.tokens;
    return covariance_add(&moments->covariance, &inputs, twins->runtime, error);
}

static bool gather_batch(const Gathering *gathering, GError **error)
{
    Twins *twins = gathering->twins;
    Tap tap = gathering->tap;
    if (!reach_tap(gathering, &twins->original, error) ||
        !reach_tap(gathering, &twins->rounded, error))
        return false;
    /* The rounded model will not compute its keys again. */
    const Twin *rounded = &twins->rounded;
    if (tap == TAP_ATTENTION_OUTPUT && block_shape(&rounded->block)->lends &&
        !batch_write(rounded->batch, rounded->streams, rounded->block.index, gathering->first,
                     error))
        return false;
    if (tap_ends_stage(tap) &&
        (!move_on(gathering, &twins->original, error) ||
         !streams_write(*inputs_at(twins, tap), gathering->first, gathering->count,
                        batch_inputs(twins->rounded.batch, tap), error)))
        return false;
    return add_batch(gathering, error);
}

static bool ends_with_experts(const Twins *twins, Tap tap)
{
    return tap == TAP_DOWN && block_has_experts(&twins->original.block);
}

static bool start_moments(const Twins *twins, Tap tap, Moments *moments, GError **error)
{
    size_t columns = tap_columns(twins->network, twins->original.block.index, tap);
    moments_clear(moments);
    /* Through a norm, or beside experts, a matrix cannot aim at the residual. */
    if (tap_ends_stage(tap) && !twins->original.block.modules[stage_post_norm(tap)].tensor &&
        !ends_with_experts(twins, tap))
        moments->outputs = twins->network->width;
    return covariance_start(&moments->covariance, columns, error) &&
           (moments->cross =
                runtime_floats(columns * (moments->outputs ? moments->outputs : columns), error));
}

static bool next_batch(Gathering *gathering)
{
    const Twins *twins = gathering->twins;
    gathering->first += gathering->count;
    gathering->count =
        MIN(twins->runtime->batch, twins->original.streams->count - gathering->first);
    return gathering->count > 0;
}

bool twins_gather(Twins *twins, Tap tap, const float *token_weights, Moments *moments,
                  GError **error)
{
    Gathering gathering = {twins, tap, moments, .token_weights = token_weights};
    bool done =
        start_moments(twins, tap, moments, error) &&
        (tap != TAP_OUTPUT || weights_read(&gathering.output_norm, twins->network->output_norm, 0,
                                           0, twins->runtime, error));
    while (done && next_batch(&gathering))
        done = gather_batch(&gathering, error);
    weights_clear(&gathering.output_norm);
    return done;
}

static bool cross_stage(Twins *twins, const Twin *twin, Tap tap, GError **error)
{
    for (Gathering gathering = {twins, .tap = tap}; next_batch(&gathering);)
        if (!reach_tap(&gathering, twin, error) || !move_on(&gathering, twin, error))
            return false;
    return true;
}

bool twins_end_stage(Twins *twins, Tap tap, GError **error)
{
    const Twin *rounded = &twins->rounded;
    if (ends_with_experts(twins, tap))
        return cross_stage(twins, rounded, tap, error) &&
               (rounded->block.modules[MODULE_DOWN].tensor ||
                cross_stage(twins, &twins->original, tap, error));
    for (Gathering gathering = {twins, .tap = tap}; next_batch(&gathering);)
        if (!take_batch(&gathering, rounded, error) ||
            !streams_read(*inputs_at(twins, tap), gathering.first, gathering.count,
                          batch_inputs(rounded->batch, tap), error) ||
            !move_on(&gathering, rounded, error))
            return false;
    return true;
}
