#include "methods/gptq/teacher_student.h"

#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

#include <math.h>

void input_stats_clear(InputStats *stats)
{
    hessian_clear(&stats->hessian);
    g_free(stats->cross);
    *stats = (InputStats){0};
}

static bool input_stats_start(InputStats *stats, size_t columns, size_t outputs, GError **error)
{
    input_stats_clear(stats);
    stats->outputs = outputs;
    stats->cross = runtime_floats(columns * (outputs ? outputs : columns), error);
    return stats->cross && hessian_start(&stats->hessian, columns, error);
}

/* Adds one sequence, so that the size of a batch changes nothing. `target` is Y, or X - X̃. */
static bool input_stats_add(InputStats *stats, const float *inputs, const float *target,
                            size_t length, const Runtime *runtime, GError **error)
{
    size_t columns = stats->hessian.columns, width = stats->outputs ? stats->outputs : columns;
    Matmul product = {.rows = columns,
                      .depth = length,
                      .columns = width,
                      .left = {inputs, columns, true},
                      .right = {target, width, false},
                      .result = stats->cross,
                      .stride = width,
                      .accumulate = true};
    stats->tokens += length;
    return matmul(runtime, &product, error) &&
           hessian_add(&stats->hessian, inputs, length, runtime, error);
}

/* With `outputs`, C = X̃ᵀY - H Wᵀ. Without, C = X̃ᵀ(X - X̃) Wᵀ. */
bool input_stats_cross_term(const InputStats *stats, const float *weights, size_t rows,
                            float *cross_term, const Runtime *runtime, GError **error)
{
    size_t columns = stats->hessian.columns;
    /* The difference is a small part of either term. */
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

bool teacher_student_start(TeacherStudent *models, const Calibration *calibration,
                           const View *embedding, size_t n_train, GError **error)
{
    const Network *network = calibration->network;
    const Runtime *runtime = &calibration->runtime;
    models->n_train = n_train;
    return model_run_start(&models->teacher, network, calibration->sequences, NULL, PASS_FORWARD,
                           runtime, error) &&
           model_run_start(&models->student, network, calibration->sequences, embedding,
                           PASS_FORWARD, runtime, error);
}

void teacher_student_clear(TeacherStudent *models)
{
    model_run_clear(&models->teacher);
    model_run_clear(&models->student);
}

/* Takes a batch from one position to another, and keeps it there. */
static bool advance(ModelRun *model, size_t first, size_t from, size_t to, GError **error)
{
    return model_run_load(model, first, from, error) && pass_run(model->pass, to, NULL, error) &&
           pass_store(model->pass, model->state, error);
}

/* Both models' rows for one batch at a group. */
typedef struct {
    const TeacherStudent *models;
    const LinearGroup *group;
    const float *token_weights; /* NULL, or from the batch's first token on */
    float *inputs;              /* X̃ */
    float *target;              /* the teacher's rows, which become Y or X - X̃ */
    size_t target_width;
} BatchRows;

/* Finds a token's target, and multiplies it and the inputs by the root of the token's weight.
 *
 * A few tokens have a huge residual, which the next norm divides by, so their errors at the end of
 * a sublayer count less. A weight from gradients is too noisy to stand alone, and is met half way.
 */
static void prepare_token(const void *context, size_t token)
{
    const BatchRows *batch = context;
    const LinearGroup *group = batch->group;
    const Pass *teacher = batch->models->teacher.pass, *student = batch->models->student.pass;
    const RowKernels *kernels = row_kernels();
    size_t width = group->residual_out->width, columns = group->input->width;
    float weight = 1;
    if (group->ends_sublayer) {
        const float *residual = pass_values(teacher, group->residual_out) + token * width;
        weight /=
            kernels->dot(residual, residual, width) / (float)width + teacher->network->norm_epsilon;
    }
    if (batch->token_weights)
        weight = sqrtf(weight * batch->token_weights[token]);

    float *inputs = batch->inputs + token * columns;
    float *target = batch->target + token * batch->target_width;
    if (group->residual_gain != 0) {
        const float *bias = block_weights(student->block, group->linears[0])->bias;
        kernels->add(target, pass_values(student, group->residual_in) + token * width, -1, width);
        kernels->scale(target, width, 1 / group->residual_gain);
        if (bias)
            kernels->add(target, bias, -1, width);
    } else {
        kernels->add(target, inputs, -1, columns);
    }
    kernels->scale(target, batch->target_width, sqrtf(weight));
    kernels->scale(inputs, columns, sqrtf(weight));
}

/* Brings both models' passes to a group. At the last of a sublayer they keep their work: the
 * teacher goes on to the end, and the student waits for the quantized weights. */
static bool reach_group(TeacherStudent *models, const LinearGroup *group, size_t first,
                        GError **error)
{
    if (group->ends_sublayer)
        return advance(&models->teacher, first, group->begin, group->end, error) &&
               advance(&models->student, first, group->begin, group->position, error);
    return model_run_load(&models->teacher, first, group->begin, error) &&
           pass_peek(models->teacher.pass, group->input, error) &&
           model_run_load(&models->student, first, group->begin, error) &&
           pass_peek(models->student.pass, group->input, error);
}

bool teacher_student_gather(TeacherStudent *models, const LinearGroup *group,
                            const float *token_weights, InputStats *stats, GError **error)
{
    const Pass *teacher = models->teacher.pass, *student = models->student.pass;
    const Node *target = group->residual_gain != 0 ? group->residual_out : group->input;
    size_t columns = group->input->width, length = teacher->length;
    if (!input_stats_start(stats, columns, group->residual_gain != 0 ? target->width : 0, error))
        return false;
    size_t count = group->ends_sublayer ? models->teacher.state->count : models->n_train;
    for (size_t first = 0; first < count; first += teacher->capacity) {
        if (!reach_group(models, group, first, error))
            return false;
        size_t n_train = MIN(teacher->sequences, models->n_train - MIN(models->n_train, first));
        BatchRows batch = {models,
                           group,
                           token_weights ? token_weights + first * length : NULL,
                           pass_values(student, group->input),
                           pass_values(teacher, target),
                           target->width};
        if (!runtime_each_row(teacher->runtime, n_train * length, prepare_token, &batch, error))
            return false;
        for (size_t token = 0; token < n_train * length; token += length)
            if (!input_stats_add(stats, batch.inputs + token * columns,
                                 batch.target + token * target->width, length, teacher->runtime,
                                 error))
                return false;
    }
    models->paused_at = group->ends_sublayer ? group : NULL;
    return true;
}

bool teacher_student_end_sublayer(TeacherStudent *models, const LinearGroup *last, GError **error)
{
    bool paused = models->paused_at == last;
    for (size_t first = 0; first < models->student.state->count;
         first += models->student.pass->capacity)
        if ((!paused && !advance(&models->teacher, first, last->begin, last->end, error)) ||
            !advance(&models->student, first, paused ? last->position : last->begin, last->end,
                     error))
            return false;
    hidden_state_drop_paused(models->student.state);
    models->paused_at = NULL;
    return true;
}

bool teacher_student_gather_output(TeacherStudent *models, InputStats *stats, GError **error)
{
    const Activations *teacher = hidden_state_output(models->teacher.state);
    const Activations *student = hidden_state_output(models->student.state);
    size_t floats = teacher->length * teacher->width;
    g_autofree float *inputs = g_new(float, floats);
    g_autofree float *target = g_new(float, floats);
    if (!input_stats_start(stats, teacher->width, 0, error))
        return false;
    for (size_t i = 0; i < models->n_train; i++) {
        if (!activations_read(teacher, i, 1, target, error) ||
            !activations_read(student, i, 1, inputs, error))
            return false;
        row_kernels()->add(target, inputs, -1, floats);
        if (!input_stats_add(stats, inputs, target, teacher->length, models->student.pass->runtime,
                             error))
            return false;
    }
    return true;
}
