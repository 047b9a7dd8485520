#include "methods/qat/params.h"

#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

#include <math.h>
#include <string.h>

/* Learning rates. Codes that move faster change by chance, and undo what GPTQ did. */
#define CODE_RATE 0.02F
#define SCALE_RATE 0.001F
#define MIN_RATE 0.003F

/* Trained numbers, with Adam's state for each. */
typedef struct {
    float *values, *gradients, *means, *squares;
} AdamVector;

struct QatParams {
    QuantizedMatrix *matrix;
    Weights *weights;
    const uint32_t *output_rows;
    size_t groups; /* whose scales are trained */
    /* Codes are by the network's rows. A scale counts in shares of the one that it began as, and
     * a min in such scales. */
    AdamVector codes, scales, mins;
    uint8_t *first_codes;
    float *first_scales, *first_mins;

    unsigned taken;
    float lr_scale; /* of this step */
};

static bool adam_start(AdamVector *vector, size_t count, GError **error)
{
    float *all = runtime_floats(4 * count, error);
    if (all)
        *vector = (AdamVector){all, all + count, all + 2 * count, all + 3 * count};
    return all != NULL;
}

QatParams *qat_params_new(QuantizedLinear *linear, Weights *weights, GError **error)
{
    QuantizedMatrix *matrix = &linear->matrix;
    const uint32_t *output_rows = linear->output_rows;
    size_t columns = matrix->columns, count = matrix->rows * columns;
    size_t groups = matrix->adjustable ? count / matrix->group : 0;
    QatParams *params = g_new(QatParams, 1);
    *params = (QatParams){matrix,
                          weights,
                          output_rows,
                          groups,
                          .first_codes = g_memdup2(matrix->codes, count),
                          .first_scales = g_memdup2(matrix->scales, groups * sizeof(float)),
                          .first_mins = g_memdup2(matrix->mins, groups * sizeof(float))};
    if (!adam_start(&params->codes, count, error) || !adam_start(&params->scales, groups, error) ||
        !adam_start(&params->mins, groups, error)) {
        qat_params_free(params);
        return NULL;
    }
    for (size_t row = 0; row < matrix->rows; row++)
        for (size_t i = 0; i < columns; i++)
            params->codes.values[row * columns + i] = matrix->codes[output_rows[row] * columns + i];
    return params;
}

void qat_params_free(QatParams *params)
{
    if (!params)
        return;
    g_free(params->codes.values);
    g_free(params->scales.values);
    g_free(params->mins.values);
    g_free(params->first_codes);
    g_free(params->first_scales);
    g_free(params->first_mins);
    g_free(params);
}

bool qat_params_add_gradient(QatParams *params, const OutputGradients *seen, const Runtime *runtime,
                             GError **error)
{
    size_t columns = params->matrix->columns;
    Matmul product = {.rows = seen->node->width,
                      .depth = seen->rows,
                      .columns = columns,
                      .left = {seen->gradients, seen->node->width, true},
                      .right = {seen->inputs, columns, false},
                      .result = params->codes.gradients,
                      .stride = columns,
                      .accumulate = true};
    return matmul(runtime, &product, error);
}

static void adam_step(const AdamVector *vector, size_t first, size_t count, float rate)
{
    row_kernels()->adam_step(vector->values + first, vector->gradients + first,
                             vector->means + first, vector->squares + first, count, rate);
}

/* From the gradient of a row's weights, which the codes' still holds. */
static void step_scales(const QatParams *params, size_t row)
{
    QuantizedMatrix *matrix = params->matrix;
    size_t length = matrix->group, count = matrix->columns / length;
    size_t first = params->output_rows[row] * count;
    bool has_min = quant_grid_has_free_min(&matrix->grid);
    for (size_t i = 0, group = first; i < count; i++, group++) {
        size_t at = row * matrix->columns + i * length;
        const float *gradients = params->codes.gradients + at;
        float sum = 0;
        for (size_t k = 0; has_min && k < length; k++)
            sum += gradients[k];
        /* A group grows about zero, since its min grows with its scale. */
        params->scales.gradients[group] =
            row_kernels()->dot(gradients, params->weights->values + at, length);
        params->mins.gradients[group] = sum * params->first_scales[group];
    }
    adam_step(&params->scales, first, count, params->lr_scale * SCALE_RATE);
    adam_step(&params->mins, first, count, params->lr_scale * MIN_RATE);
    for (size_t group = first; group < first + count; group++) {
        float growth = 1 + params->scales.values[group], scale = params->first_scales[group];
        matrix->scales[group] = scale * growth;
        matrix->mins[group] =
            params->first_mins[group] * growth + scale * params->mins.values[group];
    }
    quantized_matrix_round_scales(matrix, first, count);
}

static void step_codes(const QatParams *params, size_t row)
{
    QuantizedMatrix *matrix = params->matrix;
    size_t columns = matrix->columns, start = params->output_rows[row] * columns;
    float *values = params->codes.values + row * columns;
    float *gradients = params->codes.gradients + row * columns;
    /* A code that moved by itself would take its vector out of the codebook. */
    if (matrix->grid.codebook) {
        memset(gradients, 0, columns * sizeof *gradients);
        return;
    }
    for (size_t i = 0; i < columns;) {
        size_t group = (start + i) / matrix->group;
        size_t end = MIN(columns, (group + 1) * matrix->group - start);
        row_kernels()->scale(gradients + i, end - i, matrix->scales[group]);
        i = end;
    }
    adam_step(&params->codes, row * columns, columns, params->lr_scale * CODE_RATE);
    row_kernels()->to_codes(values, columns, (float)(matrix->grid.count - 1),
                            matrix->codes + start);
}

static void step_row(const void *context, size_t row)
{
    const QatParams *params = context;
    if (params->groups)
        step_scales(params, row);
    step_codes(params, row);
    quantized_matrix_decode(params->matrix, params->output_rows[row], 1,
                            params->weights->values + row * params->weights->columns);
}

bool qat_params_step(QatParams *params, float lr_scale, const Runtime *runtime, GError **error)
{
    float taken = (float)++params->taken;
    params->lr_scale =
        lr_scale * sqrtf(1 - powf(ADAM_SQUARE_DECAY, taken)) / (1 - powf(ADAM_MEAN_DECAY, taken));
    return runtime_each_row(runtime, params->matrix->rows, step_row, params, error);
}

void qat_params_restore(QatParams *params)
{
    QuantizedMatrix *matrix = params->matrix;
    memcpy(matrix->codes, params->first_codes, matrix->rows * matrix->columns);
    for (size_t group = 0; group < params->groups; group++) {
        matrix->scales[group] = params->first_scales[group];
        matrix->mins[group] = params->first_mins[group];
    }
}
