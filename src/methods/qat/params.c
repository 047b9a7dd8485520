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
} Trained;

struct Pupil {
    Lattice *lattice;
    Weights *weights;
    const uint32_t *places;
    size_t groups; /* whose lines are trained */
    /* Codes are by the network's rows. A line's step counts in shares of the one it began as, and
     * an offset in such steps. */
    Trained codes, steps, offsets;
    uint8_t *first_codes;
    float *first_steps, *first_offsets;

    unsigned taken;
    float pace; /* of this step */
};

static bool trained_start(Trained *trained, size_t count, GError **error)
{
    float *all = runtime_floats(4 * count, error);
    if (all)
        *trained = (Trained){all, all + count, all + 2 * count, all + 3 * count};
    return all != NULL;
}

Pupil *pupil_new(Lattice *lattice, Weights *weights, const uint32_t *places, GError **error)
{
    size_t columns = lattice->columns, count = lattice->rows * columns;
    size_t groups = lattice->adjustable ? count / lattice->group : 0;
    Pupil *pupil = g_new(Pupil, 1);
    *pupil = (Pupil){lattice,
                     weights,
                     places,
                     groups,
                     .first_codes = g_memdup2(lattice->codes, count),
                     .first_steps = g_memdup2(lattice->steps, groups * sizeof(float)),
                     .first_offsets = g_memdup2(lattice->offsets, groups * sizeof(float))};
    if (!trained_start(&pupil->codes, count, error) ||
        !trained_start(&pupil->steps, groups, error) ||
        !trained_start(&pupil->offsets, groups, error)) {
        pupil_free(pupil);
        return NULL;
    }
    for (size_t row = 0; row < lattice->rows; row++)
        for (size_t i = 0; i < columns; i++)
            pupil->codes.values[row * columns + i] = lattice->codes[places[row] * columns + i];
    return pupil;
}

void pupil_free(Pupil *pupil)
{
    if (!pupil)
        return;
    g_free(pupil->codes.values);
    g_free(pupil->steps.values);
    g_free(pupil->offsets.values);
    g_free(pupil->first_codes);
    g_free(pupil->first_steps);
    g_free(pupil->first_offsets);
    g_free(pupil);
}

bool pupil_see(Pupil *pupil, const Gradients *gradients, const Runtime *runtime, GError **error)
{
    size_t columns = pupil->lattice->columns;
    Matmul product = {.rows = gradients->rows,
                      .depth = gradients->tokens,
                      .columns = columns,
                      .left = {gradients->gradients, gradients->stride, true},
                      .right = {gradients->inputs, columns, false},
                      .result = pupil->codes.gradients + gradients->first_row * columns,
                      .stride = columns,
                      .accumulate = true};
    return matmul(runtime, &product, error);
}

static void descend(const Trained *trained, size_t first, size_t count, float rate)
{
    row_kernels()->descend(trained->values + first, trained->gradients + first,
                           trained->means + first, trained->squares + first, count, rate);
}

/* From the gradient of a row's weights, which the codes' still holds. */
static void step_lines(const Pupil *pupil, size_t row)
{
    Lattice *lattice = pupil->lattice;
    size_t length = lattice->group, count = lattice->columns / length;
    size_t first = pupil->places[row] * count;
    Snap snap = lattice->ladder.offset_snap;
    bool slides = snap != SNAP_ZERO && snap != SNAP_ZERO_POINT;
    for (size_t i = 0, group = first; i < count; i++, group++) {
        size_t at = row * lattice->columns + i * length;
        const float *gradients = pupil->codes.gradients + at;
        float sum = 0;
        for (size_t k = 0; slides && k < length; k++)
            sum += gradients[k];
        /* A group grows about zero, since its offset grows with its step. */
        pupil->steps.gradients[group] =
            row_kernels()->dot(gradients, pupil->weights->values + at, length);
        pupil->offsets.gradients[group] = sum * pupil->first_steps[group];
    }
    descend(&pupil->steps, first, count, pupil->pace * STEP_RATE);
    descend(&pupil->offsets, first, count, pupil->pace * OFFSET_RATE);
    for (size_t group = first; group < first + count; group++) {
        float growth = 1 + pupil->steps.values[group], step = pupil->first_steps[group];
        lattice->steps[group] = step * growth;
        lattice->offsets[group] =
            pupil->first_offsets[group] * growth + step * pupil->offsets.values[group];
    }
    lattice_snap(lattice, first, count);
}

static void step_codes(const Pupil *pupil, size_t row)
{
    Lattice *lattice = pupil->lattice;
    size_t columns = lattice->columns, start = pupil->places[row] * columns;
    float *values = pupil->codes.values + row * columns;
    float *gradients = pupil->codes.gradients + row * columns;
    /* A code that moved by itself would take its vector out of the codebook. */
    if (lattice->ladder.codebook) {
        memset(gradients, 0, columns * sizeof *gradients);
        return;
    }
    for (size_t i = 0; i < columns;) {
        size_t group = (start + i) / lattice->group;
        size_t end = MIN(columns, (group + 1) * lattice->group - start);
        row_kernels()->scale(gradients + i, end - i, lattice->steps[group]);
        i = end;
    }
    descend(&pupil->codes, row * columns, columns, pupil->pace * CODE_RATE);
    row_kernels()->to_codes(values, columns, lattice_top_code(lattice), lattice->codes + start);
}

static void step_row(const void *context, size_t row)
{
    const Pupil *pupil = context;
    if (pupil->groups)
        step_lines(pupil, row);
    step_codes(pupil, row);
    lattice_decode(pupil->lattice, pupil->places[row], 1,
                   pupil->weights->values + row * pupil->weights->columns);
}

bool pupil_step(Pupil *pupil, float pace, const Runtime *runtime, GError **error)
{
    float taken = (float)++pupil->taken;
    pupil->pace =
        pace * sqrtf(1 - powf(ADAM_SQUARE_DECAY, taken)) / (1 - powf(ADAM_MEAN_DECAY, taken));
    return runtime_each_row(runtime, pupil->lattice->rows, step_row, pupil, error);
}

void pupil_forget(Pupil *pupil)
{
    Lattice *lattice = pupil->lattice;
    memcpy(lattice->codes, pupil->first_codes, lattice->rows * lattice->columns);
    for (size_t group = 0; group < pupil->groups; group++) {
        lattice->steps[group] = pupil->first_steps[group];
        lattice->offsets[group] = pupil->first_offsets[group];
    }
}
