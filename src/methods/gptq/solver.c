#include "methods/gptq/solver.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"
#include "quant/ggml/blocks.h"
#include "quant/matrix/matrix_kernels.h"

#include <string.h>

/* Columns go in panels, for which one product sums the errors so far (the paper's lazy batches),
 * and those in runs. For a row, let z[j] be w[j] until column j is rounded, and e[j] afterwards.
 * A column's target is t[i] = (U z)[i], so q[i] = round(t[i] / U[i][i]). A run's own columns are
 * rounded by a kernel; see quant/matrix/gptq_group.h.
 *
 * Rows that make up for one another go in batches. Within a batch they are on their own, and so can
 * share the threads. */
enum { PANEL = 256, FIXED_RUN = 32, ROW_BATCHES = 16, ENCODED_ROWS = 64 };

/* Scales that each group tries; three times as many where it has a min. More gain nothing. */
enum { TRIES = 12 };
/* Likewise the multiples that a codebook's group tries. */
enum { VECTOR_TRIES = 6 };

static size_t tries_for(const QuantGrid *grid)
{
    if (grid->codebook)
        return VECTOR_TRIES;
    return grid->min == STORED_NONE ? TRIES : 3 * TRIES;
}

size_t gptq_group_size(const QuantizedMatrix *matrix)
{
    bool range_is_free = !matrix->scheme || matrix->scheme->range == RANGE_MSE;
    /* E2M1's encoder tries nearly every scale, so a search wins back less than is lost by rounding
     * the columns in groups, and not strictly in activation order. */
    bool pays = matrix->grid.kind != GRID_E2M1;
    return pays && range_is_free && matrix->adjustable && matrix->group <= MAX_SEARCHED_GROUP
               ? matrix->group
               : 1;
}

size_t gptq_vector_size(const QuantizedMatrix *matrix)
{
    return matrix->grid.codebook ? OCTET : 1;
}

typedef struct {
    QuantizedMatrix *matrix;
    const float *weights, *importance;
    size_t rows; /* of a task */
} EncodeTask;

static bool encode_rows(void *context, size_t task, unsigned worker G_GNUC_UNUSED,
                        GError **error G_GNUC_UNUSED)
{
    const EncodeTask *all = context;
    size_t first = task * all->rows;
    quantized_matrix_encode(all->matrix, first, MIN(all->rows, all->matrix->rows - first),
                            all->weights + first * all->matrix->columns, all->importance);
    return true;
}

/* The type's ordinary encoder gives the scales to start from. */
static bool encode(QuantizedMatrix *matrix, const float *weights, const float *importance,
                   const Runtime *runtime, GError **error)
{
    size_t quantum = quantized_matrix_row_multiple(matrix->type, matrix->scheme, matrix->columns);
    EncodeTask all = {matrix, weights, importance, round_up(ENCODED_ROWS, quantum)};
    return runtime_spread(runtime, divide_up(matrix->rows, all.rows), encode_rows, &all, error);
}

typedef struct {
    const GptqSolver *solver;
    QuantizedMatrix *matrix;
    const float *weights;
    size_t first, end;      /* the places of this batch's rows */
    float *row_corrections; /* NULL, or what each of them adds to its weights */
    float *errors;          /* NULL, or gets each place's row of w - q */
} RowBatch;

/* Some rows side by side. Spare lanes repeat the first. */
typedef struct {
    const RowBatch *batch;
    size_t count;
    size_t starts[STRIP]; /* of the rows, among the weights */
    Strip *errors;        /* z, in activation order */
    Strip targets[PANEL]; /* t, for the panel at hand */
} SolverStrip;

static size_t row_at(const RowBatch *batch, size_t place)
{
    return batch->solver->rows ? batch->solver->rows->order[place] : place;
}

/* targets[first...] += U[first..., from...end] errors[from...end] */
static bool add_targets(const SolverStrip *strip, size_t first, size_t count, size_t from,
                        size_t end, Strip *targets, GError **error)
{
    const DampedCholesky *cholesky = strip->batch->solver->columns;
    Matmul product = {
        .rows = count,
        .depth = end - from,
        .columns = STRIP,
        .left = {cholesky->factor + first * cholesky->size + from, cholesky->size, false},
        .right = {strip->errors[from], STRIP, false},
        .stride = STRIP,
        .accumulate = true};
    product.result = *targets;
    return from == end || matmul_here(&product, error);
}

static void read_scales(const SolverStrip *strip, size_t column, float *scales, float *mins)
{
    const QuantizedMatrix *matrix = strip->batch->matrix;
    for (size_t lane = 0; lane < STRIP; lane++) {
        size_t group = (strip->starts[lane] + column) / matrix->group;
        scales[lane] = matrix->scales[group];
        mins[lane] = matrix->mins[group];
    }
}

static void search_scale(const SolverStrip *strip, size_t column, GptqGroup group)
{
    QuantizedMatrix *matrix = strip->batch->matrix;
    Strip d, dmin;
    for (size_t lane = 0; lane < STRIP; lane++) {
        size_t block = (strip->starts[lane] + column) / SUPER_BLOCK;
        d[lane] = matrix->d[block];
        dmin[lane] = matrix->dmin[block];
    }
    group.d = d;
    group.dmin = dmin;
    read_scales(strip, column, *group.scales, *group.mins);
    matrix_kernels(matrix)->search(&group, tries_for(group.grid));
    for (size_t lane = 0; lane < strip->count; lane++) {
        size_t index = (strip->starts[lane] + column) / matrix->group;
        matrix->scales[index] = (*group.scales)[lane];
        matrix->mins[index] = (*group.mins)[lane];
    }
}

static void round_run(SolverStrip *strip, size_t first, size_t count, Strip *targets)
{
    const DampedCholesky *cholesky = strip->batch->solver->columns;
    QuantizedMatrix *matrix = strip->batch->matrix;
    const uint32_t *columns = cholesky->order + first;
    Strip scales[FIXED_RUN], mins[FIXED_RUN];
    Strip codes[MAX_SEARCHED_GROUP], weights[MAX_SEARCHED_GROUP];
    GptqGroup group = {.grid = &matrix->grid,
                       .length = count,
                       .factor = damped_cholesky_triangle(cholesky, first, count).values,
                       .stride = cholesky->size,
                       .targets = targets,
                       .scales = scales,
                       .mins = mins,
                       .codes = codes,
                       .weights = weights};
    if (cholesky->group_size > 1) {
        search_scale(strip, columns[0], group);
    } else {
        for (size_t i = 0; i < count; i++)
            read_scales(strip, columns[i], scales[i], mins[i]);
        matrix_kernels(matrix)->round(&group);
    }
    row_kernels()->add(strip->errors[first], *weights, -1, count * STRIP);
    for (size_t lane = 0; lane < strip->count; lane++)
        for (size_t i = 0; i < count; i++)
            matrix->codes[strip->starts[lane] + columns[i]] = (uint8_t)codes[i][lane];
}

static bool round_columns(SolverStrip *strip, GError **error)
{
    const DampedCholesky *cholesky = strip->batch->solver->columns;
    size_t run = cholesky->group_size > 1 ? cholesky->group_size : FIXED_RUN,
           panel = PANEL / run * run;
    for (size_t end = cholesky->size, start; end > 0; end = start) {
        start = end - MIN(end, panel);
        memset(strip->targets, 0, sizeof strip->targets);
        if (!add_targets(strip, start, end - start, end, cholesky->size, strip->targets, error))
            return false;
        for (size_t stop = end, first; stop > start; stop = first) {
            first = stop - MIN(stop - start, run);
            Strip *targets = strip->targets + (first - start);
            if (!add_targets(strip, first, stop - first, first, end, targets, error))
                return false;
            round_run(strip, first, stop - first, targets);
        }
    }
    return true;
}

static bool round_strip(void *context, size_t task, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const RowBatch *batch = context;
    const uint32_t *order = batch->solver->columns->order;
    size_t first = batch->first + task * STRIP, columns = batch->matrix->columns;
    g_autofree Strip *errors = g_new(Strip, columns);
    SolverStrip strip = {batch, MIN(STRIP, batch->end - first), .errors = errors};
    for (size_t lane = 0; lane < STRIP; lane++) {
        size_t place = first + (lane < strip.count ? lane : 0);
        strip.starts[lane] = row_at(batch, place) * columns;
        const float *row = batch->weights + strip.starts[lane];
        for (size_t i = 0; i < columns; i++)
            errors[i][lane] = row[order[i]];
        for (size_t i = 0; batch->row_corrections && i < columns; i++)
            errors[i][lane] += batch->row_corrections[(place - batch->first) * columns + order[i]];
    }
    if (!round_columns(&strip, error))
        return false;
    for (size_t lane = 0; batch->errors && lane < strip.count; lane++) {
        float *row = batch->errors + (first + lane) * columns;
        quantized_matrix_decode(batch->matrix, strip.starts[lane] / columns, 1, row);
        for (size_t i = 0; i < columns; i++)
            row[i] = batch->weights[strip.starts[lane] + i] - row[i];
    }
    return true;
}

static bool round_rows(RowBatch *batch, const Runtime *runtime, GError **error)
{
    return runtime_spread(runtime, divide_up(batch->end - batch->first, STRIP), round_strip, batch,
                          error);
}

/* V₁₁⁻¹ V₁₂ E, where 1 stands for the rows of this batch, and 2 for those that are finished. */
static bool find_row_corrections(const RowBatch *batch, const Runtime *runtime, GError **error)
{
    const DampedCholesky *cholesky = batch->solver->rows;
    size_t count = batch->end - batch->first, columns = batch->matrix->columns;
    Matmul product = {.rows = count,
                      .depth = cholesky->size - batch->end,
                      .columns = columns,
                      .left = {cholesky->factor + batch->first * cholesky->size + batch->end,
                               cholesky->size, false},
                      .right = {batch->errors + batch->end * columns, columns, false},
                      .result = batch->row_corrections,
                      .stride = columns};
    return product.depth == 0 ||
           (matmul(runtime, &product, error) &&
            cholesky_solve(damped_cholesky_triangle(cholesky, batch->first, count), false,
                           batch->row_corrections, columns, runtime, error));
}

static bool round_rows_in_turn(RowBatch *batch, const Runtime *runtime, GError **error)
{
    size_t rows = batch->matrix->rows, columns = batch->matrix->columns;
    size_t step = round_up(divide_up(rows, ROW_BATCHES), STRIP);
    g_autofree float *errors = runtime_floats((rows + step) * columns, error);
    if (!errors)
        return false;
    batch->errors = errors;
    batch->row_corrections = errors + rows * columns;
    for (batch->end = rows; batch->end > 0; batch->end = batch->first) {
        batch->first = batch->end - MIN(batch->end, step);
        if (!find_row_corrections(batch, runtime, error) || !round_rows(batch, runtime, error))
            return false;
    }
    return true;
}

bool gptq_solve(const GptqSolver *solver, QuantizedMatrix *matrix, const float *weights,
                const Runtime *runtime, GError **error)
{
    g_autofree float *importance = g_new(float, matrix->columns);
    damped_cholesky_costs(solver->columns, importance);
    RowBatch batch = {solver, matrix, weights, .end = matrix->rows};
    if (!encode(matrix, weights, importance, runtime, error))
        return false;
    quantized_matrix_add_headroom(matrix);
    return (solver->rows ? round_rows_in_turn : round_rows)(&batch, runtime, error);
}
