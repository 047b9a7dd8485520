#include "methods/qat/params.h"

#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

#include <math.h>
#include <string.h>

/* How far one step of training can move each. Codes that move faster change by chance, and undo
 * what feedback did. */
#define CODE_RATE 0.02F
#define STEP_RATE 0.001F
#define OFFSET_RATE 0.003F

/* Some numbers that are trained. */
typedef struct {
    float *values, *gradients, *means, *squares;
} AdamVector;

struct QatParams {
    QuantizedMatrix *lattice;
    Weights *weights;
    const uint32_t *places;
    size_t groups; /* whose lines are trained */
    /* Codes are by the network's rows. A line's step counts in shares of the one it began as, and
     * an offset in such steps. */
    AdamVector codes, scales, offsets;
    uint8_t *first_codes;
    float *first_steps, *first_offsets;

    unsigned taken;
    float pace; /* of this step */
};

static bool trained_start(AdamVector *trained, size_t count, GError **error)
{
    float *all = runtime_floats(4 * count, error);
    if (all)
        *trained = (AdamVector){all, all + count, all + 2 * count, all + 3 * count};
    return all != NULL;
}

QatParams *qat_params_new(QuantizedMatrix *lattice, Weights *weights, const uint32_t *places,
                          GError **error)
{
    size_t columns = lattice->columns, count = lattice->rows * columns;
    size_t groups = lattice->adjustable ? count / lattice->group : 0;
    QatParams *params = g_new(QatParams, 1);
    *params = (QatParams){lattice,
                          weights,
                          places,
                          groups,
                          .first_codes = g_memdup2(lattice->codes, count),
                          .first_steps = g_memdup2(lattice->scales, groups * sizeof(float)),
                          .first_offsets = g_memdup2(lattice->offsets, groups * sizeof(float))};
    if (!trained_start(&params->codes, count, error) ||
        !trained_start(&params->scales, groups, error) ||
        !trained_start(&params->offsets, groups, error)) {
        qat_params_free(params);
        return NULL;
    }
    for (size_t row = 0; row < lattice->rows; row++)
        for (size_t i = 0; i < columns; i++)
            params->codes.values[row * columns + i] = lattice->codes[places[row] * columns + i];
    return params;
}

void qat_params_free(QatParams *params)
{
    if (!params)
        return;
    g_free(params->codes.values);
    g_free(params->scales.values);
    g_free(params->offsets.values);
    g_free(params->first_codes);
    g_free(params->first_steps);
    g_free(params->first_offsets);
    g_free(params);
}

bool qat_params_see(QatParams *params, const Gradients *gradients, const Runtime *runtime,
                    GError **error)
{
    size_t columns = params->lattice->columns;
    Matmul product = {.rows = gradients->rows,
                      .depth = gradients->tokens,
                      .columns = columns,
                      .left = {gradients->gradients, gradients->stride, true},
                      .right = {gradients->inputs, columns, false},
                      .result = params->codes.gradients + gradients->first_row * columns,
                      .stride = columns,
                      .accumulate = true};
    return matmul(runtime, &product, error);
}

static void descend(const AdamVector *trained, size_t first, size_t count, float rate)
{
    row_kernels()->adam_step(trained->values + first, trained->gradients + first,
                             trained->means + first, trained->squares + first, count, rate);
}

/* From the gradient of a row's weights, which the codes' still holds. */
static void step_lines(const QatParams *params, size_t row)
{
    QuantizedMatrix *lattice = params->lattice;
    size_t length = lattice->group, count = lattice->columns / length;
    size_t first = params->places[row] * count;
    Snap snap = lattice->ladder.offset_snap;
    bool slides = snap != SNAP_ZERO && snap != SNAP_ZERO_POINT;
    for (size_t i = 0, group = first; i < count; i++, group++) {
        size_t at = row * lattice->columns + i * length;
        const float *gradients = params->codes.gradients + at;
        float sum = 0;
        for (size_t k = 0; slides && k < length; k++)
            sum += gradients[k];
        /* A group grows about zero, since its offset grows with its step. */
        params->scales.gradients[group] =
            row_kernels()->dot(gradients, params->weights->values + at, length);
        params->offsets.gradients[group] = sum * params->first_steps[group];
    }
    descend(&params->scales, first, count, params->pace * STEP_RATE);
    descend(&params->offsets, first, count, params->pace * OFFSET_RATE);
    for (size_t group = first; group < first + count; group++) {
        float growth = 1 + params->scales.values[group], step = params->first_steps[group];
        lattice->scales[group] = step * growth;
        lattice->offsets[group] =
            params->first_offsets[group] * growth + step * params->offsets.values[group];
    }
    quantized_matrix_round_scales(lattice, first, count);
}

static void step_codes(const QatParams *params, size_t row)
{
    QuantizedMatrix *lattice = params->lattice;
    size_t columns = lattice->columns, start = params->places[row] * columns;
    float *values = params->codes.values + row * columns;
    float *gradients = params->codes.gradients + row * columns;
    /* A code that moved by itself would take its vector out of the codebook. */
    if (lattice->ladder.codebook) {
        memset(gradients, 0, columns * sizeof *gradients);
        return;
    }
    for (size_t i = 0; i < columns;) {
        size_t group = (start + i) / lattice->group;
        size_t end = MIN(columns, (group + 1) * lattice->group - start);
        row_kernels()->scale(gradients + i, end - i, lattice->scales[group]);
        i = end;
    }
    descend(&params->codes, row * columns, columns, params->pace * CODE_RATE);
    row_kernels()->to_codes(values, columns, quantized_matrix_top_code(lattice),
                            lattice->codes + start);
}

static void step_row(const void *context, size_t row)
{
    const QatParams *params = context;
    if (params->groups)
        step_lines(params, row);
    step_codes(params, row);
    quantized_matrix_decode(params->lattice, params->places[row], 1,
                            params->weights->values + row * params->weights->columns);
}

bool qat_params_step(QatParams *params, float pace, const Runtime *runtime, GError **error)
{
    float taken = (float)++params->taken;
    params->pace =
        pace * sqrtf(1 - powf(ADAM_SQUARE_DECAY, taken)) / (1 - powf(ADAM_MEAN_DECAY, taken));
    return runtime_each_row(runtime, params->lattice->rows, step_row, params, error);
}

void qat_params_forget(QatParams *params)
{
    QuantizedMatrix *lattice = params->lattice;
    memcpy(lattice->codes, params->first_codes, lattice->rows * lattice->columns);
    for (size_t group = 0; group < params->groups; group++) {
        lattice->scales[group] = params->first_steps[group];
        lattice->offsets[group] = params->first_offsets[group];
    }
}
