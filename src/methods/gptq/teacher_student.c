#include "methods/gptq/teacher_student.h"

#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

#include <math.h>
#include <string.h>

void input_stats_clear(InputStats *stats)
{
    hessian_clear(&stats->hessian);
    g_free(stats->cross);
    *stats = (InputStats){0};
}

bool input_stats_pulls(const InputStats *stats, const float *weights, size_t rows,
                       float *cross_term, const Runtime *runtime, GError **error)
{
    size_t columns = stats->hessian.columns;
    /* The difference below is a small part of either term. */
    Runtime exact = *runtime;
    exact.float32 = true;
    Matmul product = {.rows = columns,
                      .depth = columns,
                      .columns = rows,
                      .left = {stats->outputs ? stats->hessian.sums : stats->cross, columns, false},
                      .right = {weights, columns, true},
                      .result = cross_term,
                      .stride = rows};
    if (!matmul(&exact, &product, error))
        return false;
    for (size_t i = 0; i < columns * stats->outputs; i++)
        cross_term[i] = stats->cross[i] - cross_term[i];
    return true;
}

static bool start_twin(ModelCopy *model, const Network *network, const Calibration *calibration,
                       const View *embedding, GError **error)
{
    const Runtime *runtime = &calibration->runtime;
    ExportTensor tensor = *network->embedding.weight;
    Network embedded = *network;
    tensor.view = embedding;
    embedded.embedding.weight = &tensor;
    return (model->streams = forward_embed(&embedded, calibration->sequences, runtime, error)) &&
           (model->batch = forward_batch(network, model->streams, runtime, error));
}

static Activations **inputs_at(TeacherStudent *models, Tap tap)
{
    return &models->inputs[tap_stage(tap)];
}

bool teacher_student_start(TeacherStudent *models, const Calibration *calibration,
                           const View *embedding, size_t counted, GError **error)
{
    const Network *network = calibration->network;
    *models = (TeacherStudent){network, &calibration->runtime, .counted = counted};
    return start_twin(&models->teacher, network, calibration, network->embedding.weight->view,
                      error) &&
           start_twin(&models->rounded, network, calibration, embedding, error);
}

static void clear_twin(ModelCopy *model)
{
    block_clear(&model->block);
    activations_free(model->streams);
    batch_free(model->batch);
}

void teacher_student_clear(TeacherStudent *models)
{
    clear_twin(&models->teacher);
    clear_twin(&models->rounded);
    for (size_t i = 0; i < STAGES_IN_BLOCK; i++)
        activations_free(models->inputs[i]);
    *models = (TeacherStudent){0};
}

static bool fit_inputs(TeacherStudent *models, size_t block, Tap tap, GError **error)
{
    Activations **inputs = inputs_at(models, tap);
    const Activations *like = models->teacher.streams;
    size_t columns = tap_columns(models->network, block, tap);
    if (columns == 0 || (*inputs && (*inputs)->width == columns))
        return true;
    activations_free(*inputs);
    return (*inputs = activations_new(like->count, like->length, columns, models->runtime, error));
}

bool teacher_student_read_block(TeacherStudent *models, size_t index, GError **error)
{
    for (Tap tap = TAP_QKV; tap < TAP_OUTPUT; tap++)
        if (tap_ends_stage(tap) && !fit_inputs(models, index, tap, error))
            return false;
    return block_read(&models->teacher.block, models->network, index, models->runtime, error) &&
           block_read(&models->rounded.block, models->network, index, models->runtime, error);
}

/* One batch on its way into the moments. */
typedef struct {
    TeacherStudent *models;
    Tap tap;
    InputStats *stats;
    const float *token_weights;
    Weights output_norm;
    size_t first, count; /* the batch's sequences */
} StatsBatch;

static bool take_batch(const StatsBatch *gathering, const ModelCopy *model, GError **error)
{
    model->batch->sequences = gathering->count;
    return batch_read(model->batch, model->streams, model->block.index, gathering->first, error);
}

static bool reach_tap(const StatsBatch *gathering, const ModelCopy *model, GError **error)
{
    const Runtime *runtime = gathering->models->runtime;
    TokenBatch *batch = model->batch;
    Tap tap = gathering->tap;
    if (!take_batch(gathering, model, error))
        return false;
    if (tap == TAP_OUTPUT)
        return weights_normalise_rows(&gathering->output_norm, batch->network, batch->residual,
                                      batch->sequences * batch->length, batch->normed, runtime,
                                      error);
    return (!tap_ends_stage(tap) || block_reach(&model->block, batch, tap - 1, runtime, error)) &&
           block_reach(&model->block, batch, tap, runtime, error);
}

static bool move_on(const StatsBatch *gathering, const ModelCopy *model, GError **error)
{
    return block_end_stage(&model->block, model->batch, gathering->tap, gathering->models->runtime,
                           error) &&
           batch_write(model->batch, model->streams, model->block.index, gathering->first, error);
}

/* What the original has that the rounded model should come to. */
static float *wanted_rows(const StatsBatch *gathering, size_t *width)
{
    const TokenBatch *batch = gathering->models->teacher.batch;
    const InputStats *stats = gathering->stats;
    *width = stats->outputs ? stats->outputs : stats->hessian.columns;
    return stats->outputs ? batch->residual : batch_inputs(batch, gathering->tap);
}

/* The root of a token's weight. A few tokens have a huge residual, which the next norm divides by,
 * so their errors count less. A measured weight is too noisy to stand alone, and is met half way.
 */
static float token_factor(const StatsBatch *gathering, size_t token)
{
    const TokenBatch *batch = gathering->models->teacher.batch;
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
    const StatsBatch *gathering = context;
    const ModelCopy *rounded = &gathering->models->rounded;
    size_t width, columns = gathering->stats->hessian.columns;
    float factor = token_factor(gathering, token);
    float *inputs = batch_inputs(rounded->batch, gathering->tap) + token * columns;
    float *wanted = wanted_rows(gathering, &width);
    wanted += token * width;
    if (gathering->stats->outputs) {
        const float *bias = rounded->block.modules[stage_matrix(gathering->tap)].bias;
        row_kernels()->add(wanted, rounded->batch->residual + token * width, -1, width);
        row_kernels()->scale(wanted, width, 1 / gathering->models->network->residual_scale);
        if (bias)
            row_kernels()->add(wanted, bias, -1, width);
    } else {
        row_kernels()->add(wanted, inputs, -1, width);
    }
    row_kernels()->scale(wanted, width, factor);
    row_kernels()->scale(inputs, columns, factor);
}

/* A sequence at a time, so that the size of a batch changes nothing. */
static bool add_batch(const StatsBatch *gathering, GError **error)
{
    const TeacherStudent *models = gathering->models;
    const TokenBatch *batch = models->rounded.batch;
    InputStats *stats = gathering->stats;
    size_t width, columns = stats->hessian.columns, length = batch->length;
    size_t counted =
        MIN(gathering->count, models->counted - MIN(models->counted, gathering->first));
    const float *wanted = wanted_rows(gathering, &width);
    Inputs inputs = {NULL, gathering->tap, batch_inputs(batch, gathering->tap), counted * length,
                     columns};
    if (!runtime_each_row(models->runtime, inputs.tokens, weigh_token, gathering, error))
        return false;
    for (size_t token = 0; token < inputs.tokens; token += length) {
        Matmul product = {.rows = columns,
                          .depth = length,
                          .columns = width,
                          .left = {inputs.values + token * columns, columns, true},
                          .right = {wanted + token * width, width, false},
                          .result = stats->cross,
                          .stride = width,
                          .accumulate = true};
        if (!matmul(models->runtime, &product, error))
            return false;
    }
    stats->tokens += inputs.tokens;
    return hessian_add(&stats->hessian, &inputs, models->runtime, error);
}

static bool gather_batch(const StatsBatch *gathering, GError **error)
{
    TeacherStudent *models = gathering->models;
    Tap tap = gathering->tap;
    if (!reach_tap(gathering, &models->teacher, error) ||
        !reach_tap(gathering, &models->rounded, error))
        return false;
    /* The rounded model will not compute its keys again. */
    const ModelCopy *rounded = &models->rounded;
    if (tap == TAP_ATTENTION_OUTPUT && block_shape(&rounded->block)->lends &&
        !batch_write(rounded->batch, rounded->streams, rounded->block.index, gathering->first,
                     error))
        return false;
    if (tap_ends_stage(tap) &&
        (!move_on(gathering, &models->teacher, error) ||
         !activations_write(*inputs_at(models, tap), gathering->first, gathering->count,
                            batch_inputs(models->rounded.batch, tap), error)))
        return false;
    return add_batch(gathering, error);
}

static bool ends_with_experts(const TeacherStudent *models, Tap tap)
{
    return tap == TAP_DOWN && block_has_experts(&models->teacher.block);
}

static bool start_moments(const TeacherStudent *models, Tap tap, InputStats *stats, GError **error)
{
    size_t columns = tap_columns(models->network, models->teacher.block.index, tap);
    input_stats_clear(stats);
    /* Through a norm, or beside experts, a matrix cannot aim at the residual. */
    if (tap_ends_stage(tap) && !models->teacher.block.modules[stage_post_norm(tap)].tensor &&
        !ends_with_experts(models, tap))
        stats->outputs = models->network->width;
    return hessian_start(&stats->hessian, columns, error) &&
           (stats->cross =
                runtime_floats(columns * (stats->outputs ? stats->outputs : columns), error));
}

static bool next_batch(StatsBatch *gathering)
{
    const TeacherStudent *models = gathering->models;
    gathering->first += gathering->count;
    gathering->count =
        MIN(models->runtime->batch, models->teacher.streams->count - gathering->first);
    return gathering->count > 0;
}

bool teacher_student_gather(TeacherStudent *models, Tap tap, const float *token_weights,
                            InputStats *stats, GError **error)
{
    StatsBatch gathering = {models, tap, stats, .token_weights = token_weights};
    bool done =
        start_moments(models, tap, stats, error) &&
        (tap != TAP_OUTPUT || weights_read(&gathering.output_norm, models->network->output_norm, 0,
                                           0, models->runtime, error));
    while (done && next_batch(&gathering))
        done = gather_batch(&gathering, error);
    weights_clear(&gathering.output_norm);
    return done;
}

static bool cross_stage(TeacherStudent *models, const ModelCopy *model, Tap tap, GError **error)
{
    for (StatsBatch gathering = {models, .tap = tap}; next_batch(&gathering);)
        if (!reach_tap(&gathering, model, error) || !move_on(&gathering, model, error))
            return false;
    return true;
}

bool teacher_student_end_stage(TeacherStudent *models, Tap tap, GError **error)
{
    const ModelCopy *rounded = &models->rounded;
    if (ends_with_experts(models, tap))
        return cross_stage(models, rounded, tap, error) &&
               (rounded->block.modules[MODULE_DOWN].tensor ||
                cross_stage(models, &models->teacher, tap, error));
    for (StatsBatch gathering = {models, .tap = tap}; next_batch(&gathering);)
        if (!take_batch(&gathering, rounded, error) ||
            !activations_read(*inputs_at(models, tap), gathering.first, gathering.count,
                              batch_inputs(rounded->batch, tap), error) ||
            !move_on(&gathering, rounded, error))
            return false;
    return true;
}
